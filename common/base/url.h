// Names of files, which are paths or URLs.
//
// An s3:// URL is a bucket and a key, and the key is taken literally. An http(s):// URL is
// percent-encoded, and may have a password or a query. Either of those may be a secret, as the
// signature of a signed URL is, so neither is ever shown.
#pragma once

#include <string>
#include <string_view>

namespace seedfeed {

// Returns whether the name starts with a scheme of any kind, such as "s3://".
bool IsUrl(std::string_view name);
bool IsHttp(std::string_view name);

inline bool IsAbsolute(std::string_view name) { return name.starts_with('/') || IsUrl(name); }

// Returns the name up to the query, if it is an HTTP URL that has one.
std::string_view WithoutQuery(std::string_view name);

// Returns the name without its password and query.
std::string PublicName(std::string_view name);

// Returns a URL without its password, and without the parameters by which S3, CloudFront, GCS and
// Azure sign one. Any others may say which object is meant, or be secret, so this is only for
// hashes.
std::string Unsigned(const std::string& url);

// Returns the same text for each way of writing one name, and with no secret in it.
std::string OneSpelling(const std::string& name);

// Returns the file's own name. Fingerprints use it, since it survives moving a dataset.
std::string BaseName(std::string_view name);

// Returns the text without the password and the query of each URL in it.
std::string WithoutSecrets(std::string_view text);

// Returns `name` if it is absolute, and otherwise its place below `folder`. Below a URL, "." and
// ".." are resolved, and the URL's query is kept.
std::string JoinPath(std::string_view folder, std::string_view name);

// Returns the folder that holds a file. A URL's query is kept.
std::string FolderOf(std::string_view name);

// Replaces the last `length` bytes before any query with `suffix`.
std::string WithSuffix(std::string_view name, size_t length, std::string_view suffix);

// Percent-encodes every byte but letters, digits, "-._~" and those in `kept`.
std::string PercentEncoded(std::string_view text, std::string_view kept);
std::string PercentDecoded(std::string_view text);

}  // namespace seedfeed
