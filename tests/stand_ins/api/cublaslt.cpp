// cuBLASLt. It is called only in dry passes, so every function that is not here is generated and
// returns success.

extern "C" int cublasLtCreate(void** handle) {
  static int only = 0;
  *handle = &only;
  return 0;
}

extern "C" int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*operation*/, void* /*a*/,
                                              void* /*b*/, void* /*c*/, void* /*d*/,
                                              void* /*preference*/, int /*wanted*/,
                                              void* /*results*/, int* found) {
  *found = 1;
  return 0;
}
