// trainer JOB.json EPOCHS CHECKPOINT
//
// Learns a linear classifier from a job's uint8 images. Stop it at any time and run it again: it
// continues with the next batch, and ends with the same weights.
#include <seedfeed/loader.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

namespace {

// A perceptron. Its weights are integers, so a checkpoint holds them exactly.
struct Model {
  // Returns whether the guess before learning was right.
  bool Learn(std::span<const uint8_t> image, size_t label, size_t classes) {
    weights.resize(classes * image.size());
    std::vector<int64_t> scores(classes);
    for (size_t i = 0; i < weights.size(); ++i) {
      scores[i / image.size()] += weights[i] * (image[i % image.size()] - 128);
    }
    const size_t guess = std::ranges::max_element(scores) - scores.begin();
    for (size_t i = 0; guess != label && i < image.size(); ++i) {
      weights[label * image.size() + i] += image[i] - 128;
      weights[guess * image.size() + i] -= image[i] - 128;
    }
    return guess == label;
  }

  std::vector<int64_t> weights;
};

// The loader's state and the model go in one file, so that they can never be out of step.
void Save(const std::string& path, const seedfeed::Loader& loader, const Model& model) {
  std::ofstream file(path + ".tmp");
  file << loader.State() << '\n';
  for (const int64_t weight : model.weights) file << weight << ' ';
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path);
  std::filesystem::rename(path + ".tmp", path);
}

void Train(const std::filesystem::path& job_file, uint64_t epochs, const std::string& checkpoint) {
  std::ostringstream job;
  job << std::ifstream(job_file).rdbuf();
  seedfeed::Loader loader(job.str(), {.directory = job_file.parent_path()});
  Model model;
  std::ifstream saved(checkpoint);
  if (std::string state; std::getline(saved, state)) {
    loader.Restore(state);
    model.weights.assign(std::istream_iterator<int64_t>(saved), {});
  }
  while (loader.epoch() < epochs) {
    const uint64_t epoch = loader.epoch();
    size_t right = 0;
    size_t seen = 0;
    for (const seedfeed::Batch& batch : loader) {
      const auto images = batch["image"].as<const uint8_t>();
      const auto labels = batch["label"].as<const int64_t>();
      const size_t size = images.size() / batch.size();
      for (size_t row = 0; row < batch.size(); ++row, ++seen) {
        right += model.Learn(images.subspan(row * size, size), labels[row], loader.classes().size())
                     ? 1
                     : 0;
      }
      Save(checkpoint, loader, model);
    }
    std::cout << "epoch " << epoch << ": " << right << " of " << seen << " right" << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: trainer JOB.json EPOCHS CHECKPOINT");
  Train(argv[1], std::stoull(argv[2]), argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
