// Answers each line of token ids with a line of token ids, on the file that export.py wrote.
// It always takes the likeliest token.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <opmux/program.hpp>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Tokens = std::vector<std::int64_t>;

/// The program remembers the tokens of its earlier runs.
std::int64_t token_after(const opmux::Program& model, const Tokens& tokens) {
  const opmux::Tensor input_ids =
      opmux::Tensor::borrow(tokens.data(), {1, std::ssize(tokens)}, opmux::DType::Int64);
  const opmux::Tensor logits = model.run({input_ids})[0].tensor();
  const std::span scores(logits.data<float>(), static_cast<std::size_t>(logits.numel()));
  return std::ranges::max_element(scores) - scores.begin();
}

void append_ids(const std::string& line, Tokens& tokens) {
  std::istringstream words(line);
  while (!(words >> std::ws).eof()) {
    if (!(words >> tokens.emplace_back()))
      throw std::runtime_error("a line must hold only token ids, not: " + line);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t end = 0;
  std::int64_t max_reply = 0;
  if (argc != 4 || !(std::istringstream(argv[2]) >> end) ||
      !(std::istringstream(argv[3]) >> max_reply)) {
    std::cerr << "usage: " << argv[0] << " chat.pt2 END_TOKEN MAX_REPLY\n";
    return 1;
  }
  const opmux::Program model(opmux::Runtime(), argv[1]);

  Tokens unread;
  for (std::string line; std::getline(std::cin, line);) {
    append_ids(line, unread);
    for (std::int64_t count = 0; count < max_reply; ++count) {
      unread = {token_after(model, unread)};
      std::cout << (count > 0 ? " " : "") << unread[0] << std::flush;
      if (unread[0] == end) break;
    }
    std::cout << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
