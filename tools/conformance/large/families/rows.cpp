// Large cases of the ops that work along one dim: reductions, scans, softmax, norms and sorting.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {
namespace {

struct Rows {
  const char* shape;
  int64_t dim;
  int64_t length;
};

/// Many short rows; rows beside the lengths that a warp, a block and its shared memory hold; and a
/// few rows as long as a vocabulary.
std::vector<Rows> inner_rows() {
  return {{"70001/7, 31", 1, 31},     {"4099/7, 131", 1, 131},   {"2053/7, 768", 1, 768},
          {"1031/7, 1031", 1, 1031},  {"263/7, 2048", 1, 2048},  {"523/7, 4103", 1, 4103},
          {"131/7, 8192", 1, 8192},   {"19/3, 16411", 1, 16411}, {"3/2, 50264", 1, 50264},
          {"17/2, 131101", 1, 131101}};
}

/// The same, and rows whose elements lie far apart.
std::vector<Rows> all_rows() {
  std::vector<Rows> rows = inner_rows();
  rows.insert(rows.end(), {{"70001, 9/2", 0, 70001},
                           {"1031, 1033/7", 0, 1031},
                           {"4103, 131/7", 0, 4103},
                           {"19, 70001/7", 0, 19},
                           {"67/3, 259, 131/7", 1, 259}});
  return rows;
}

void list_sums(LargeCaseTable& table) {
  for (const auto& [shape, dim, length] : all_rows()) {
    const Filling filling = length > 5000 ? Filling::ExactSums : Filling::Random;
    table.add({"sum.dim_IntList"}, {text("T[", shape, "], [", dim, "]"), filling});
    table.add({"cumsum"}, {text("T[", shape, "], ", dim), filling});
    table.add({"mean.dim", "var_mean.correction", "var.correction", "var.dim"},
              {text("T[", shape, "], [", dim, "]"), Filling::Rising});
    table.add({"prod.dim_int"}, {text("T[", shape, "], ", dim), Filling::ExactProducts});
  }
  // The statistics of a batch norm, and global pooling.
  for (const char* call :
       {"T[33, 67/3, 31, 33], [0, 2, 3]", "T[9/2, 259/7, 28, 29]@0231, [2, 3]"}) {
    table.add({"sum.dim_IntList", "mean.dim", "var_mean.correction", "var.correction"}, call);
    table.add({"amax", "amin"}, call);
  }
  table.add({"sum.dim_IntList"}, {"T[1451, 1453], None", Filling::ExactSums});
  table.add({"sum"}, {"T[1451, 1453]", Filling::ExactSums});
  table.add({"cumsum"}, {"T[2100001], 0", Filling::ExactSums});
  // Their totals pass 2^24.
  table.add({"sum.dim_IntList"}, {"T[400009]:[0, 127], [0]", Filling::Random, kIntegers});
  table.add({"cumsum"}, {"T[400009]:[0, 127], 0", Filling::Random, kIntegers});
  table.add({"mean.dim"}, {"T[2100001], None", Filling::Rising});
  table.add({"mean"}, {"T[2100001]", Filling::Rising});
  // A running sum of more squares would drop the small ones, all in one direction.
  table.add({"var_mean.correction", "var.correction"}, {"T[300007]", Filling::Rising});
}

void list_extremes(LargeCaseTable& table) {
  const auto add = [&](const char* shape, int64_t dim, Filling filling) {
    table.add({"amax", "amin", "any.dims", "all.dims"},
              {text("T[", shape, "], [", dim, "]"), filling});
    table.add({"max.dim", "min.dim", "argmax", "argmin", "any.dim", "all.dim"},
              {text("T[", shape, "], ", dim), filling});
  };
  for (const auto& [shape, dim, length] : all_rows()) add(shape, dim, Filling::LateMaximum);
  add("7, 140009", 1, Filling::LateMaximum);
  for (const Filling filling : {Filling::LateMaximum, Filling::LateMinimum}) {
    add("2100001", 0, filling);
    table.add({"all", "any", "max", "min", "argmax", "argmin"}, {"T[2100001]", filling});
    table.add({"all", "any", "max", "min"}, {"T[263, 267]", filling});
  }
}

void list_softmax(LargeCaseTable& table) {
  for (const auto& [shape, dim, length] : all_rows()) {
    // A running sum drops the terms that are far below it, so those of a long row stay close.
    const std::string call =
        text("T[", shape, "]:", length > 3000 ? "[-1, 1], " : "[-3, 3], ", dim);
    table.add({"_softmax", "_log_softmax"}, {call + ", false", Filling::Rising});
    table.add({"softmax.int", "log_softmax.int"}, {call, Filling::Rising});
  }
}

void list_layer_norms(LargeCaseTable& table) {
  for (const auto& [shape, dim, length] : inner_rows()) {
    const std::string input = text("T[", shape, "]");
    const std::string row = text("T[", length, "]");
    table.add({"native_layer_norm", "layer_norm"},
              {text(input, ", [", length, "], ", row, ", ", row, ", 1e-5"), Filling::Rising});
    table.add({"opmux::rms_norm"}, {text(input, ", ", row, ", 1e-6"), Filling::Rising});
    table.add({"rms_norm"}, {text(input, ", [", length, "], ", row, ", 1e-6"), Filling::Rising});
  }
  // The gradients of the parameters sum over the rows, so those cannot repeat.
  for (const auto& [rows, length] : {std::pair{70001, 5}, {263, 1031}, {19, 8209}, {2, 70001}}) {
    const std::string input = text("T[", rows, ", ", length, "], ");
    table.add({"native_layer_norm_backward"},
              text(input, input, "[", length, "], T[", rows, ", 1], T[", rows, ", 1]:[0.25, 3], T[",
                   length, "], T[", length, "], [1, 1, 1]"));
  }
}

void list_sorting(LargeCaseTable& table) {
  int turn = 0;
  for (const auto& [shape, dim, length] : all_rows()) {
    const char* descends = ++turn % 2 == 0 ? "true" : "false";
    const std::string input = text("T[", shape, "]:[-100, 100], ");
    table.add({"sort", "argsort"}, text(input, dim, ", ", descends));
    table.add({"sort.stable"}, text(input, "stable=true, dim=", dim, ", descending=", descends));
    table.add({"topk"}, text(input, 3 + (length / 61), ", ", dim, ", ", descends));
  }
  for (const char* k : {"1", "50"})
    table.add({"topk"}, {text("T[2, 131101]:[0, 60], ", k), Filling::Rising});
  table.add({"topk"}, {"T[7, 70001], 5, 1, false", Filling::LateMaximum});
  table.add({"topk"}, "T[140009]:[-100, 100], 70001");
  table.add({"topk"}, {"T[1100003]:[0, 60], 100", Filling::Rising});
  table.add({"sort", "argsort"}, "T[1100003]:[-100, 100]");
}

}  // namespace

void list_rows(LargeCaseTable& table) {
  list_sums(table);
  list_extremes(table);
  list_softmax(table);
  list_layer_norms(table);
  list_sorting(table);
}

}  // namespace opmux::conformance
