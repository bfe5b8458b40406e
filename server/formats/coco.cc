#include "server/formats/coco.h"

#include <rapidjson/encodedstream.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "common/base/text.h"
#include "server/formats/json_reader.h"
#include "server/formats/outline.h"

namespace seedfeed {
namespace {

// The byte stream that RapidJSON reads.
class PieceStream {
 public:
  using Ch = char;

  explicit PieceStream(const std::function<Bytes()>& read) : read_(read), unread_(read()) {}

  char Peek() const { return unread_.empty() ? '\0' : static_cast<char>(unread_[0]); }
  const char* Peek4() const {
    return unread_.size() < 4 ? nullptr : reinterpret_cast<const char*>(unread_.data());
  }
  char Take() {
    if (unread_.empty()) return '\0';
    const char byte = Peek();
    ++taken_;
    unread_ = unread_.size() > 1 ? unread_.subspan(1) : read_();
    return byte;
  }
  size_t Tell() const { return taken_; }

 private:
  const std::function<Bytes()>& read_;
  Bytes unread_;
  size_t taken_ = 0;
};

int Side(int64_t stated) { return static_cast<int>(std::clamp<int64_t>(stated, 0, kMaxSide)); }

class CocoReader {
 public:
  explicit CocoReader(bool outlines) : outlines_(outlines) {}

  void Name(std::string_view key) {
    if (depth_ == kInFile) section_ = key;
    if (depth_ == kInEntry) member_ = key;
    if (depth_ == kInMember) inner_key_ = key;
  }

  void Open(bool array) {
    ++depth_;
    if (depth_ == kInFile && array)
      Fail("it is a list, not an object with 'images' and 'annotations'");
    if (depth_ == kInSection) {
      list_ = section_ == "images"        ? kImages
              : section_ == "annotations" ? kAnnotations
              : section_ == "categories"  ? kCategories
                                          : kOther;
      if (list_ != kOther && !array) Fail("its '{}' is not a list", section_);
      place_ = 0;
    }
    if (list_ == kOther) return;
    if (depth_ == kInEntry) {
      entry_ = {};
      words_.clear();
      member_.clear();
    }
    if (depth_ == kInMember) {
      in_outline_ = list_ == kAnnotations && member_ == "segmentation";
      in_runs_ = in_outline_ && !array;
    }
    if (depth_ == kInPart && in_outline_ && outlines_ && (!in_runs_ || inner_key_ == "counts")) {
      BeginPart();
    }
  }

  void Close() {
    if (depth_ == kInPart && part_) InEntry([this] { EndPart(); });
    if (depth_ == kInMember) in_outline_ = false;
    if (depth_ == kInEntry && list_ != kOther) InEntry([this] { EndEntry(); });
    if (depth_ == kInEntry) ++place_;
    if (depth_ == kInSection) list_ = kOther;
    --depth_;
  }

  void Take(JsonScalar value) {
    if (list_ == kOther || (in_outline_ && !outlines_)) return;
    InEntry([&] {
      if (depth_ == kInSection) Fail("it is not an object");
      if (depth_ == kInEntry && value.type != JsonScalar::kNull) TakeMember(value.text);
      if (depth_ == kInMember && member_ == "bbox") TakeBoxNumber(Real(value.text));
      if (in_outline_) TakeOutline(value);
    });
  }

  CocoFile Finish() {
    if (file_.pictures.empty()) Fail("it lists no images");
    std::ranges::sort(file_.pictures, {}, [](const CocoFile::Picture& it) {
      const std::optional<int64_t> number = NumberIn<int64_t>(it.id);
      return std::tuple(!number, number.value_or(0), std::string_view(it.id));
    });
    std::vector<CocoFile::Picture*> by_reference(references_.size());
    for (CocoFile::Picture& picture : file_.pictures) {
      CocoFile::Picture*& known = by_reference[references_.at(picture.id)];
      if (known != nullptr) Fail("two images have the id {}", picture.id);
      known = &picture;
    }
    for (uint32_t i = 0; i < pictures_of_.size(); ++i) {
      CocoFile::Picture* picture = by_reference[pictures_of_[i]];
      if (picture == nullptr) {
        const auto named =
            std::ranges::find(references_, pictures_of_[i], &References::value_type::second);
        Fail("{} is for the image {}, which is not among the file's images", file_.Name(i),
             named->first);
      }
      picture->annotations.push_back(i);
    }
    return std::move(file_);
  }

 private:
  enum Depth { kInFile = 1, kInSection, kInEntry, kInMember, kInPart };
  enum List { kOther, kImages, kAnnotations, kCategories };
  using References = std::unordered_map<std::string, uint32_t>;

  // The members of the image, annotation or category that is being read.
  struct Entry {
    std::optional<std::string> id, image_id, name;
    std::optional<int64_t> category;
    int64_t height = 0;
    int64_t width = 0;
    std::array<float, 4> box{};
    size_t box_numbers = 0;
    bool crowd = false;
  };

  template <typename Action>
  void InEntry(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      Fail("entry {} of '{}'{}: {}", place_, section_,
           entry_.id && depth_ >= kInEntry ? fmt::format(" (id {:.60})", *entry_.id) : "",
           error.what());
    }
  }

  double Real(std::string_view text) const {
    const std::optional<double> number = NumberIn<double>(text);
    if (!number) Fail("its {} has '{:.60}', which is not a number", member_, text);
    return *number;
  }

  int64_t Whole(std::string_view text) const {
    const std::optional<int64_t> number = WholeNumberIn(text);
    if (!number) Fail("its {} has '{:.60}', which is not a whole number", member_, text);
    return *number;
  }

  static std::string IdIn(std::string_view text) {
    const std::optional<int64_t> number = WholeNumberIn(text);
    const bool padded = text.size() > 1 && text[0] == '0' && text[1] != '.';
    return number && !padded ? std::to_string(*number) : fmt::format("\"{}\"", text);
  }

  void TakeMember(std::string_view text) {
    if (member_ == "id") entry_.id = IdIn(text);
    if (list_ == kAnnotations) {
      if (member_ == "image_id") entry_.image_id = IdIn(text);
      if (member_ == "category_id") entry_.category = Whole(text);
      if (member_ == "iscrowd") entry_.crowd = Whole(text) != 0;
    } else if (member_ == (list_ == kImages ? "file_name" : "name")) {
      entry_.name = text;
    } else if (list_ == kImages && (member_ == "height" || member_ == "width")) {
      (member_ == "height" ? entry_.height : entry_.width) = Whole(text);
    }
  }

  void TakeBoxNumber(double number) {
    if (!(std::abs(number) <= 1e9)) Fail("its bbox has the number {}", number);
    if (entry_.box_numbers < 4) entry_.box[entry_.box_numbers] = static_cast<float>(number);
    ++entry_.box_numbers;
  }

  void BeginPart() {
    part_ = words_.size();
    words_.insert(words_.end(), {in_runs_ ? kRuns : kPolygon, 0});
  }

  void EndPart() {
    const size_t count = words_.size() - *part_ - 2;
    if (count > INT32_MAX) Fail("its segmentation is too long");
    if (!in_runs_ && count % 2 != 0) Fail("a polygon has {} coordinates, which is odd", count);
    words_[*part_ + 1] = static_cast<int32_t>(count);
    part_.reset();
  }

  void TakeOutline(JsonScalar value) {
    if (in_runs_ && inner_key_ == "size" && entry_.height == 0) entry_.height = Whole(value.text);
    if (in_runs_ && inner_key_ != "counts") return;
    if (in_runs_ && depth_ == kInMember && value.type == JsonScalar::kText) {
      BeginPart();
      AppendPackedRuns(value.text, words_);
      return EndPart();
    }
    if (depth_ != kInPart) Fail("its segmentation is neither a list of polygons nor run lengths");
    if (!in_runs_) return words_.push_back(PolygonWord(Real(value.text)));
    const int64_t length = Whole(value.text);
    if (length < 0 || length > INT32_MAX) Fail("its segmentation has a run of {}", length);
    words_.push_back(static_cast<int32_t>(length));
  }

  uint32_t Reference(const std::string& id) {
    return references_.try_emplace(id, references_.size()).first->second;
  }

  void EndEntry() {
    if (list_ == kAnnotations) return EndAnnotation();
    if (!entry_.id) Fail("it has no id");
    if (list_ == kCategories) {
      member_ = "id";
      file_.categories[Whole(*entry_.id)] = entry_.name.value_or(*entry_.id);
      return;
    }
    if (entry_.name.value_or("").empty()) Fail("it has no file_name");
    const bool sized = entry_.height > 0 && entry_.width > 0;
    Reference(*entry_.id);
    file_.pictures.push_back(
        {*entry_.id, *entry_.name, sized ? Size{Side(entry_.height), Side(entry_.width)} : Size()});
  }

  void EndAnnotation() {
    if (!entry_.image_id) Fail("it has no image_id");
    if (entry_.box_numbers != 4)
      Fail("it needs a bbox of 4 numbers, and has {}", entry_.box_numbers);
    if (!entry_.category) Fail("it has no category_id");
    if (outlines_ && words_.empty()) Fail("it has no segmentation, which masks=True needs");
    if (pictures_of_.size() == UINT32_MAX) Fail("the file has too many annotations");
    pictures_of_.push_back(Reference(*entry_.image_id));
    file_.annotations.push_back({NumberIn<int64_t>(entry_.id.value_or("")), *entry_.category,
                                 entry_.box, entry_.crowd, words_, Side(entry_.height)});
  }

  bool outlines_;
  int64_t depth_ = 0;
  std::string section_, member_, inner_key_;  // These are the latest keys at three depths.
  List list_ = kOther;
  uint64_t place_ = 0;
  Entry entry_;
  bool in_outline_ = false;
  bool in_runs_ = false;
  std::vector<int32_t> words_;
  std::optional<size_t> part_;  // Where the part that is being read starts in words_.

  CocoFile file_;
  References references_;  // Numbers each image's id, since annotations may come before images.
  std::vector<uint32_t> pictures_of_;
};

}  // namespace

std::string CocoFile::Name(uint32_t annotation) const {
  const std::optional<int64_t> id = annotations[annotation].id;
  return id ? fmt::format("the annotation with id {}", *id)
            : fmt::format("entry {} of 'annotations'", annotation);
}

CocoFile ParseCoco(const std::function<Bytes()>& read, bool outlines) {
  PieceStream bytes(read);
  rapidjson::AutoUTFInputStream<unsigned, PieceStream> text(bytes);
  CocoReader reader(outlines);
  ReadJson<rapidjson::AutoUTF<unsigned>>(text, reader);
  return reader.Finish();
}

}  // namespace seedfeed
