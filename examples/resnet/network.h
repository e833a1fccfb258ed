#pragma once

#include <torch/torch.h>

/// ResNet-18 (He et al. 2016) in its usual form for small images: the first convolution is 3 by 3,
/// and no pooling follows it. Its tensors have torchvision's names.
namespace resnet {

namespace nn = torch::nn;

inline nn::Conv2d convolution(int inputs, int outputs, int size, int stride) {
  return nn::Conv2d(
      nn::Conv2dOptions(inputs, outputs, size).stride(stride).padding(size / 2).bias(false));
}

class Block : public nn::Module {
 public:
  Block(int inputs, int outputs, int stride)
      : conv1_(register_module("conv1", convolution(inputs, outputs, 3, stride))),
        bn1_(register_module("bn1", nn::BatchNorm2d(outputs))),
        conv2_(register_module("conv2", convolution(outputs, outputs, 3, 1))),
        bn2_(register_module("bn2", nn::BatchNorm2d(outputs))) {
    if (stride == 1) return;
    downsample_ = register_module(
        "downsample",
        nn::Sequential(convolution(inputs, outputs, 1, stride), nn::BatchNorm2d(outputs)));
  }

  torch::Tensor forward(const torch::Tensor& input) {
    const torch::Tensor residual = bn2_(conv2_(bn1_(conv1_(input)).relu_()));
    return (residual + (downsample_ ? downsample_->forward(input) : input)).relu_();
  }

 private:
  nn::Conv2d conv1_;
  nn::BatchNorm2d bn1_;
  nn::Conv2d conv2_;
  nn::BatchNorm2d bn2_;
  nn::Sequential downsample_ = nullptr;
};

class ResNet18 : public nn::Module {
 public:
  ResNet18(int channels, int classes)
      : conv1_(register_module("conv1", convolution(channels, 64, 3, 1))),
        bn1_(register_module("bn1", nn::BatchNorm2d(64))) {
    int inputs = 64;
    for (const int outputs : {64, 128, 256, 512}) {
      const nn::Sequential layer(Block(inputs, outputs, outputs / inputs),
                                 Block(outputs, outputs, 1));
      layers_.emplace_back(register_module("layer" + std::to_string(layers_.size() + 1), layer));
      inputs = outputs;
    }
    fc_ = register_module("fc", nn::Linear(inputs, classes));
  }

  torch::Tensor forward(const torch::Tensor& images) {
    torch::Tensor features = bn1_(conv1_(images)).relu_();
    for (nn::Sequential& layer : layers_) features = layer->forward(features);
    return fc_(features.mean({2, 3}));
  }

 private:
  nn::Conv2d conv1_;
  nn::BatchNorm2d bn1_;
  std::vector<nn::Sequential> layers_;
  nn::Linear fc_ = nullptr;
};

}  // namespace resnet
