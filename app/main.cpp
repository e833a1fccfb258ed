#include <corral/corral.h>

int main(int argc, char** argv) { return corral::main(argc, argv); }
