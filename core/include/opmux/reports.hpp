// What a runtime can tell about its plugins, its ops and its routing.
#pragma once

#include <cstdint>
#include <opmux/dtype.hpp>
#include <opmux/error.hpp>
#include <opmux/precision.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

enum class PluginStatus : std::int32_t { Loaded = 0, Disabled = 1, Unavailable = 2, Rejected = 3 };

struct PluginInfo {
  std::string name;  ///< the file's name, for one that was rejected before it gave its own
  std::string version;
  std::string path;
  std::int32_t priority = 0;
  PluginStatus status = PluginStatus::Rejected;
  std::string reason;  ///< why it is not loaded
  std::string device;  ///< the kind that it provides, such as "cuda"; empty if none
  std::vector<std::int32_t> kernel_devices;  ///< the types of device that it has kernels for
  std::vector<std::string> skipped;          ///< registrations that the host could not use, and why
  bool is_named = false;  ///< by the caller or the config, rather than found in a folder
  /// It was rejected, and is neither a plain library nor a second plugin of one name.
  bool is_broken = false;
};

enum class OpKind : std::int32_t { Kernel = 0, View = 1, Composite = 2 };

struct OpInfo {
  struct Argument {
    std::string name;
    std::string type;           ///< as in the schema, without alias marks: "Tensor?", "int[2]"
    std::string default_value;  ///< as in the schema; empty if there is none
    bool keyword_only = false;
    bool mutated = false;
  };
  struct Form {
    std::string name;
    std::string schema;
  };
  struct Support {
    /// The dtypes whose kernels declare the same precision profiles.
    struct Relaxed {
      DTypeSet dtypes;
      Precision precision;
    };

    std::string plugin;
    DTypeSet dtypes;
    std::vector<Relaxed> relaxed{};
  };
  /// What a kernel for the op may count on, and what it must do. Both are empty for a view.
  struct Contract {
    std::string given;       ///< what core has checked and normalised
    std::string must_check;  ///< what depends on the data; empty if nothing does
  };
  /// What a plugin said of an op of its own: see opmux_op in <opmux/extensions.h>.
  struct Own {
    bool has_reference = false;
    double ulps = 0;
    double ulps_of_largest = 0;
    std::vector<std::string> cases;

    bool operator==(const Own& other) const = default;
  };

  std::string name;
  std::string schema;
  OpKind kind = OpKind::Kernel;
  std::vector<Argument> arguments;
  std::vector<std::string> returns;  ///< their types
  std::vector<std::string> outputs;  ///< the keywords for its outs; none if it takes no out
  std::optional<Form> out_form;      ///< where ATen has a name for it
  std::optional<Form> in_place_form;
  std::string registered_as;            ///< the op itself, unless it is another's Scalar form
  std::vector<std::string> main_parts;  ///< of a composite
  DTypeSet dtypes;                      ///< the routing dtypes that the definition allows
  bool elementwise = false;
  bool random = false;
  std::vector<Support> plugins;  ///< the loaded ones that registered it, best first
  std::optional<Own> own;
  Contract contract;
};

struct Explanation {
  struct Candidate {
    std::string plugin;
    std::string reason;
    Precision precision{};  ///< what its kernel declares
  };

  std::string op;
  DType dtype = DType::Float32;       ///< the routing dtype
  std::string chosen;                 ///< empty if no plugin gets the call
  std::string summary;                ///< how the call is routed, in words
  std::vector<Candidate> candidates;  ///< every plugin that was found; those in line come first
};

/// One kernel call that was made on behalf of a call.
struct Step {
  struct Decline {
    std::string plugin;
    std::string reason;
  };

  std::string op;
  DType dtype = DType::Float32;
  std::string plugin;  ///< empty if all declined
  bool empty = false;  ///< the results were empty, so core answered in the plugin's place
  std::vector<Decline> declines;
  Precision precision{};  ///< what the kernel that ran declares
};

using Trace = std::vector<Step>;

/// How often a plugin has declined an op, or its device's calls went through the host.
struct Fallback {
  std::string op;
  DType dtype = DType::Float32;
  std::string plugin;
  std::int64_t count = 0;
  bool through_host = false;
};

/// Every op that opmux defines, with no plugin loaded.
OPMUX_API std::vector<OpInfo> builtin_ops();

OPMUX_API std::string_view name_of(PluginStatus status);
OPMUX_API std::string_view name_of(OpKind kind);

}  // namespace opmux
