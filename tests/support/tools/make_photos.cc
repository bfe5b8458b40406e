// make_photos FOLDER COUNT SIDE: a JPEG dataset for the demo and the benchmark.
#include <string>

#include "tests/support/images.h"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  seedfeed::testing::MakePhotos(argv[1], std::stoi(argv[2]), std::stoi(argv[3]), false);
}
