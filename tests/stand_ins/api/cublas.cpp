// cuBLAS. It is called only in dry passes, so every function that is not here is generated and
// returns success.

extern "C" int cublasCreate_v2(void** handle) {
  static int only = 0;
  *handle = &only;
  return 0;
}
