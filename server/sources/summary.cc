#include "server/sources/summary.h"

#include <algorithm>

#include "common/base/fail.h"
#include "server/storage/input_file.h"

namespace seedfeed {

void Summarizer::SampleImages(uint64_t count, const std::function<Place(uint64_t)>& place_of) {
  const uint64_t sampled = std::min<uint64_t>(count, 64);
  for (uint64_t i = 0; i < sampled && contents; ++i) {
    const Place place = place_of(i * (count - 1) / std::max<uint64_t>(sampled - 1, 1));
    try {
      const InputFile file(place.path.c_str());
      contents->Number(file.Sample(place.offset, place.bytes.value_or(file.size()), 3));
    } catch (const BadSample&) {
      contents->Number(0);
    } catch (const Error&) {
      contents.reset();  // Loading the image will report the fault, if it lasts.
    }
  }
}

void Summarizer::Write(const char* kind, const std::string& settings, proto::Catalog& catalog) {
  proto::DataSummary& summary = *catalog.mutable_summary();
  summary.set_kind(kind);
  if (!settings.empty())
    summary.set_settings(settings.size() <= 400 ? settings : Hash().Text(settings).hex());
  summary.set_files(static_cast<uint32_t>(files));
  summary.set_names(names.short_hex());
  summary.set_sizes(sizes.short_hex());
  if (labels) {
    for (const std::string& name : catalog.classes()) labels->Text(name);
    summary.set_labels(labels->short_hex());
  }
  if (contents) summary.set_contents(contents->hex());
}

}  // namespace seedfeed
