#include "server/storage/bucket.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "common/base/url.h"
#include "server/storage/in_order.h"
#include "server/storage/input_file.h"
#include "server/storage/remote/store.h"

namespace seedfeed {
namespace {

constexpr const char* kWildcards = "*?[\\";
// A page of a listing costs about as much as this many requests for single objects.
constexpr size_t kObjectsWorthAPage = 16;

using Names = std::span<const std::string>;

// Sorts values by a key, and keeps one of each.
template <typename Value, typename Key = std::identity>
void SortDistinct(std::vector<Value>& values, Key key = {}) {
  std::ranges::sort(values, {}, key);
  const auto same = [&](const Value& a, const Value& b) { return key(a) == key(b); };
  values.erase(std::unique(values.begin(), values.end(), same), values.end());
}

void RefuseHttp(const std::string& folder) {
  if (!IsHttp(folder)) return;
  Fail<StoreFault>(
      "cannot list {}: an HTTP server has no listing, so name the files in a list, a manifest or a "
      "brace pattern",
      PublicName(folder));
}

bool NameMatches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

bool PathMatches(Names parts, Names names) {
  if (parts.empty() || names.empty()) return parts.empty() && names.empty();
  if (parts[0] != "**")
    return NameMatches(parts[0], names[0]) && PathMatches(parts.subspan(1), names.subspan(1));
  return PathMatches(parts.subspan(1), names) ||
         (!names[0].starts_with('.') &&
          (names.size() == 1 ? parts.size() == 1 : PathMatches(parts, names.subspan(1))));
}

// `folder` ends in a slash.
void MatchBelow(const std::string& folder, Names parts, std::vector<std::string>& matches) {
  const size_t wildcard = parts[0].find_first_of(kWildcards);
  if (wildcard == std::string::npos && parts.size() > 1) {
    return MatchBelow(folder + parts[0] + "/", parts.subspan(1), matches);
  }
  const bool deep = parts[0] == "**";
  const BucketListing listing = ListBucket(folder, parts[0].substr(0, wildcard), deep);
  for (const auto& [name, version] : listing.objects) {
    if (!PathMatches(parts, Split(name, '/'))) continue;
    Store::Current()->Remember(matches.emplace_back(folder + name), version);
  }
  std::vector<std::string> below;
  for (const std::string& name : listing.folders) {
    if (parts.size() > 1 && NameMatches(parts[0], name)) below.push_back(folder + name + "/");
  }
  MapInOrder(
      below.size(), parts.size() == 2 ? 16 : 1,
      [&](size_t i) {
        std::vector<std::string> found;
        MatchBelow(below[i], parts.subspan(1), found);
        return found;
      },
      [&](size_t, const std::vector<std::string>& found) {
        matches.insert(matches.end(), found.begin(), found.end());
      });
}

// `wanted` are sorted URLs in one folder. This stops when the listing holds too few of them.
void RememberByListing(const std::string& folder, Names wanted) {
  const std::shared_ptr<Store> store = Store::Current();
  const std::string bucket = "s3://" + S3Name(folder).bucket + "/";
  size_t found = 0;
  size_t pages = 0;
  const auto remember = [&](const std::pair<std::string, ObjectVersion>& object) {
    if (!std::ranges::binary_search(wanted, bucket + object.first)) return;
    store->Remember(bucket + object.first, object.second);
    ++found;
  };
  std::string after = S3Name(wanted[0]).key;  // The first is left to a request of its own.
  try {
    for (ListPage page; pages++ == 0 || !page.next.empty();) {
      page = store->List(folder, /*deep=*/false, page.next, after);
      std::ranges::for_each(page.objects, remember);
      if (found < pages * kObjectsWorthAPage || found + 1 == wanted.size()) return;
    }
  } catch (const AccessDenied&) {
    return;  // The objects may be readable all the same.
  }
}

}  // namespace

BucketListing ListBucket(const std::string& folder, const std::string& start, bool deep) {
  RefuseHttp(folder);
  return Within<StoreFault>("cannot list " + folder, [&] {
    const std::string slashed = folder + (folder.ends_with('/') ? "" : "/");
    const std::string key = S3Name(slashed).key;
    BucketListing listing;
    ListPage page;
    do {
      page = Store::Current()->List(slashed + start, deep, page.next);
      Store::Scope::OnWait();
      for (auto& [name, version] : page.objects) {
        if (name.find('\0') != name.npos) Fail("the key {} has a zero byte", OneLine(name));
        if (name.starts_with(key) && !name.ends_with('/'))
          listing.objects.emplace_back(name.substr(key.size()), std::move(version));
      }
      for (const std::string& name : page.folders) {
        if (name.size() > key.size() + 1)
          listing.folders.push_back(name.substr(key.size(), name.size() - key.size() - 1));
      }
    } while (!page.next.empty());
    // Not every store lists in order, and some repeat a folder on the next page.
    SortDistinct(listing.objects, [](const auto& it) -> const std::string& { return it.first; });
    SortDistinct(listing.folders);
    return listing;
  });
}

std::vector<std::string> GlobBucket(const std::string& folder, const std::string& pattern) {
  std::vector<std::string> matches;
  RefuseHttp(folder);
  MatchBelow(folder, Split(pattern, '/'), matches);
  std::ranges::sort(matches);
  return matches;
}

void FindVersions(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) { return !IsUrl(name); });
  if (names.empty()) return;
  const std::shared_ptr<Store> store = Store::Current();
  const auto is_known = [&](const std::string& name) { return store->Knows(name); };
  std::erase_if(names, is_known);
  SortDistinct(names);
  std::map<std::string, std::vector<std::string>> by_folder;
  for (const std::string& name : names) {
    if (name.starts_with("s3://")) by_folder[FolderOf(name) + "/"].push_back(name);
  }
  // A large folder is listed in several stretches at once, since its pages come one after another.
  std::vector<std::pair<std::string, Names>> stretches;
  for (const auto& [folder, wanted] : by_folder) {
    constexpr size_t kStretch = 10'000;
    for (size_t at = 0; at + kObjectsWorthAPage < wanted.size(); at += kStretch) {
      stretches.emplace_back(folder,
                             Names(wanted).subspan(at, std::min(kStretch, wanted.size() - at)));
    }
  }
  const auto tell = [](size_t) { Store::Scope::OnWait(); };
  RunInOrder(
      stretches.size(), 32,
      [&](size_t i) {
        Within<StoreFault>(stretches[i].first,
                           [&] { RememberByListing(stretches[i].first, stretches[i].second); });
      },
      tell);
  std::erase_if(names, is_known);
  // The store remembers each answer. Whoever opens a missing object decides what that means.
  RunInOrder(
      names.size(), 128, [&](size_t i) { FileExists(names[i]); }, tell);
}

}  // namespace seedfeed
