#include "conformance/large/large_case.hpp"

#include <algorithm>
#include <cctype>
#include <opmux/sdk/dims.hpp>
#include <sstream>

#include "conformance/cases/written_cases.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/large/fillings.hpp"
#include "conformance/large/tiles.hpp"

namespace opmux::conformance {
namespace {

constexpr const char* kDigits = "0123456789";
constexpr std::string_view kConstant = "const ";
constexpr size_t kNowhere = std::string::npos;

enum class Side : std::uint8_t { Whole, Tile };

/// Replaces each pair, such as 4099/7, with one of its numbers.
std::string one_side_of(std::string call, Side side) {
  for (size_t slash = 0; (slash = call.find('/')) != kNowhere;) {
    const size_t begin =
        side == Side::Whole ? slash : call.find_last_not_of(kDigits, slash - 1) + 1;
    const size_t end = side == Side::Whole ? call.find_first_not_of(kDigits, slash + 1) : slash + 1;
    call.erase(begin, end - begin);
  }
  return call;
}

/// The numbers of the list that starts at `bracket`.
Ints numbers_at(const std::string& call, size_t bracket) {
  std::istringstream list(call.substr(bracket, call.find(']', bracket) - bracket));
  Ints numbers;
  char separator = 0;
  for (int64_t number = 0; list >> separator >> number;) numbers.push_back(number);
  return numbers;
}

struct WrittenTensor {
  Ints sizes;
  Ints memory_order;  ///< empty if it is contiguous
  bool is_constant = false;
};

/// One side of a large case, with what `add_written_case` cannot read taken out of the text.
struct PlainCall {
  std::string call;
  std::vector<WrittenTensor> tensors;

  /// The whole call's tensors are left empty. `domain` is for each T that has none.
  PlainCall(const std::string& written, Side side, Domain domain = {})
      : call(one_side_of(written, side)) {
    for (size_t bracket = 0; (bracket = call.find('[', bracket + 1)) != kNowhere;) {
      if (std::isalnum(static_cast<unsigned char>(call[bracket - 1])) == 0) continue;
      WrittenTensor& tensor = tensors.emplace_back(WrittenTensor{numbers_at(call, bracket), {}});
      if (side == Side::Whole) call.replace(bracket, call.find(']', bracket) - bracket, "[0");
      size_t end = call.find(']', bracket) + 1;
      const bool is_tested_dtype = call[bracket - 1] == 'T';
      if (is_tested_dtype && call[end] != ':')
        call.insert(end, text(":[", domain.low, ", ", domain.high, "]"));
      if (call[end] == ':') end = call.find(']', end) + 1;
      if (call[end] == '@') {
        for (const char digit : call.substr(end + 1, tensor.sizes.size()))
          tensor.memory_order.push_back(digit - '0');
        call.erase(end, 1 + tensor.sizes.size());
      }
      if (const size_t mark = call.rfind(kConstant, bracket); mark != kNowhere) {
        tensor.is_constant = true;
        call.erase(mark, kConstant.size());
        bracket -= kConstant.size();
      }
    }
  }
};

}  // namespace

int64_t LargeCase::elements() const {
  const PlainCall plain(call, Side::Whole);
  int64_t most = 1;
  for (const WrittenTensor& tensor : plain.tensors)
    most = std::max(most, sdk::product(tensor.sizes));
  if (plain.call.starts_with('[')) most = std::max(most, sdk::product(numbers_at(plain.call, 0)));
  return most;
}

Case LargeCase::tile(const OpInfo& op, Samples& samples) const {
  const PlainCall plain(call, Side::Tile, test_info_of(op).domain_of(0));
  Case small = filled(op, add_written_case(plain.call, samples, INT64_MAX), filling, samples);
  if (!has_specials) return small;
  // In only the first tensor, they leave most of the results finite.
  return with_tensor(op, small, 0, samples.with_specials(tensors_of(op, small).at(0).second));
}

Case LargeCase::whole(const OpInfo& op, Samples& samples) const {
  const Case small = tile(op, samples);
  const auto tiles = tensors_of(op, small);
  const PlainCall plain(call, Side::Whole);
  size_t next = 0;
  Case large = map_tensors(op, add_written_case(plain.call, samples), [&](size_t, const Tensor&) {
    const WrittenTensor& written = plain.tensors.at(next);
    const Tensor tensor = repeated(tiles.at(next++).second, written.sizes, written.memory_order);
    return written.is_constant ? constant(tensor) : tensor;
  });
  large.sums_exactly = small.sums_exactly;
  return large.finite_only();
}

const LargeCaseTable& LargeCaseTable::builtin() {
  static const LargeCaseTable kTable = [] {
    LargeCaseTable table;
    list_all(table);
    return table;
  }();
  return kTable;
}

void LargeCaseTable::add(std::initializer_list<std::string> ops, const LargeCase& large) {
  for (const std::string& op : ops) by_op_[with_namespace(op)].push_back(large);
}

void LargeCaseTable::add_deep(std::initializer_list<std::string> ops, const LargeCase& large) {
  for (const std::string& op : ops) deep_by_op_[with_namespace(op)].written.push_back(large);
}

void LargeCaseTable::add_random(std::initializer_list<std::string> ops,
                                const std::function<LargeCase(Samples&)>& draw) {
  for (const std::string& op : ops) deep_by_op_[with_namespace(op)].random.push_back(draw);
}

}  // namespace opmux::conformance
