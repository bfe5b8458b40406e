#pragma once

#include <vector>

#include "server/ops/pipeline.h"

namespace seedfeed::testing {

// Runs a pipeline, and returns the bytes of each view's image.
inline std::vector<std::vector<std::byte>> RunViews(const Pipeline& pipeline, const Canvas& canvas,
                                                    const Key& key) {
  struct Collector : Pipeline::Sink {
    explicit Collector(const Pipeline& pipeline) : pipeline(pipeline) {}
    void Take(size_t view, Canvas& finished) override {
      CheckSize(finished.size().height, finished.size().width);
      const size_t values = size_t{1} * pipeline.output(view).channels * finished.size().height *
                            finished.size().width;
      pipeline.WriteImage(view, finished,
                          images.emplace_back(values * SizeOf(pipeline.row_dtype(view))).data());
    }

    const Pipeline& pipeline;
    std::vector<std::vector<std::byte>> images;
  } collector(pipeline);
  pipeline.Run(canvas, key, collector);
  return collector.images;
}

}  // namespace seedfeed::testing
