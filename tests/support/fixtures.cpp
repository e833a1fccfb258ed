#include "support/fixtures.h"

#include <fstream>
#include <iomanip>
#include <sstream>

#include "runtime/process/child.h"
#include "tools/node.h"

namespace corral::test {
namespace {

std::string hex(int number) {
  std::ostringstream text;
  text << std::hex << std::setw(2) << std::setfill('0') << number;
  return text.str();
}

void write_switch(std::ostream& xml, int first_gpu) {
  const auto bridge = [&](int above, int slot, int lowest, int highest) {
    xml << R"(<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[)" << hex(lowest)
        << "-" << hex(highest) << R"(]" pci_busid="0000:)" << hex(above) << ":" << hex(slot)
        << R"(.0" pci_type="0604 [10b5:8747] [0000:0000] 00">)" << "\n";
  };
  const int bus = 0x10 + first_gpu;
  bridge(1, first_gpu, bus, bus + 1);
  for (const int gpu : {bus, bus + 1}) {
    bridge(2, gpu, gpu, gpu);
    xml << R"(<object type="PCIDev" pci_busid="0000:)" << hex(gpu)
        << R"(:00.0" pci_type="0302 [10de:20b0] [0000:0000] a1"/>)" << "\n</object>\n";
  }
  xml << "</object>\n";
}

}  // namespace

std::filesystem::path source_file(const std::string& relative) {
  return std::filesystem::path(CORRAL_SOURCE_DIR) / relative;
}

std::filesystem::path python_with_torch() {
  const std::filesystem::path torch = CORRAL_TORCH_ROOT;
  if (!std::filesystem::exists(torch / "__init__.py")) return {};
  // PREFIX/lib/pythonX.Y/site-packages/torch
  const std::filesystem::path python = (torch / "../../../../bin/python3").lexically_normal();
  return std::filesystem::exists(python) ? python : "python3";
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string ScratchTest::write(const std::string& name, const std::string& text) const {
  std::filesystem::create_directories(path(name).parent_path());
  std::ofstream(path("draft"), std::ios::binary) << text;
  std::filesystem::rename(path("draft"), path(name));
  return path(name);
}

std::string ScratchTest::study_file(const std::string& trainable, const std::string& rest) const {
  return write(trainable + ".yaml", "program: " + detail::this_program()[0] + "\ntrainable: " +
                                        trainable + "\nmetric: score\nmode: min\n" + rest);
}

StudyResult ScratchTest::run_study(const Study& study, const ClusterOptions& node) {
  return run(study,
             {.out = path("run-" + std::to_string(++runs_)), .cluster = node, .quiet = true});
}

void StandInTest::SetUp() {
  if (!std::filesystem::exists(built("stand_ins"))) GTEST_SKIP() << CORRAL_WHY_NO_STAND_IN;
}

void StandInTest::TearDown() {
  EXPECT_THAT(stand_in::findings_on(path("machine")).faults, IsEmpty());
}

Environment StandInTest::environment(Environment extra) const {
  extra.merge(stand_in::variables_for(path("machine"), built("stand_ins")));
  extra.merge(Environment{{"CORRAL_LOCK_DIR", path("")}, {"CUDA_MPS_PIPE_DIRECTORY", path("mps")}});
  return extra;
}

std::vector<std::string> StandInTest::run_of(const std::string& trainable, const std::string& rest,
                                             const std::string& out) const {
  return {"run", study_file(trainable, rest), "--out", path(out), "--json"};
}

bool StandInTest::has_reported(const std::string& out, std::size_t trial) const {
  return eventually([&] {
    StudyResult result;
    error_of<InvalidInput>([&] { result = read_result(path(out)); });
    return result.trials.size() > trial && result.trials[trial].iterations == 1;
  });
}

std::string switched_gpus(int count) {
  std::string lines;
  for (int gpu = 0; gpu < count; ++gpu)
    lines += "bus=" + std::to_string(0x10 + gpu) + " switch_links=12\n";
  return lines;
}

std::string stand_in_uuid(int bus) {
  return "GPU-" + hex(bus) + "abcdef-0000-0000-0000-000000000000";
}

std::string bridged_pairs_matrix() {
  std::string text =
      "\tGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tGPU5\tGPU6\tGPU7\tCPU Affinity\tNUMA Affinity\n";
  for (int row = 0; row < 8; ++row) {
    text += "GPU" + std::to_string(row);
    for (int column = 0; column < 8; ++column) {
      const char* apart = row / 4 == column / 4 ? "\tNODE" : "\tSYS";
      const char* together = row == column ? "\t X " : "\tNV4";
      text += row / 2 == column / 2 ? together : apart;
    }
    text += row < 4 ? "\t0-15,32-47\t0\n" : "\t16-31,48-63\t1\n";
  }
  return text;
}

std::string two_socket_xml() {
  std::ostringstream xml;
  const auto sets = [](int cpus, int nodes) {
    return R"( cpuset="0x)" + hex(cpus) + R"(" complete_cpuset="0x)" + hex(cpus) +
           R"(" nodeset="0x)" + hex(nodes) + R"(" complete_nodeset="0x)" + hex(nodes) + "\"";
  };
  xml << R"(<?xml version="1.0" encoding="UTF-8"?>)" << "\n"
      << R"(<topology version="2.0">)" << "\n"
      << R"(<object type="Machine" os_index="0" allowed_cpuset="0xff" allowed_nodeset="0x3")"
      << sets(0xff, 3) << ">\n";
  for (const int socket : {0, 1}) {
    const std::string own =
        " os_index=\"" + std::to_string(socket) + "\"" + sets(0xf << (4 * socket), 1 << socket);
    xml << R"(<object type="Package")" << own << ">\n"
        << R"(<object type="NUMANode" local_memory="68719476736")" << own << "/>\n";
    for (int cpu = 4 * socket; cpu < 4 * (socket + 1); ++cpu)
      xml << R"(<object type="PU" os_index=")" << cpu << "\"" << sets(1 << cpu, 1 << socket)
          << "/>\n";
    xml << R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[)"
        << hex(0x10 + (4 * socket)) << "-" << hex(0x13 + (4 * socket)) << "]\">\n";
    write_switch(xml, 4 * socket);
    write_switch(xml, (4 * socket) + 2);
    xml << "</object>\n</object>\n";
  }
  xml << "</object>\n</topology>\n";
  return xml.str();
}

int run_tests(int argc, char** argv, const Registry& registry) {
  init(registry);
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

}  // namespace corral::test
