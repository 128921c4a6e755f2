// What the command and its worker send each other.
#pragma once

#include "comparison.hpp"
#include "conformance/run/channel.hpp"

namespace opmux::compare {

using conformance::Message;

/// A message of the parts in `head`, and then those of `value`. T is a Request, an Offer, a Report,
/// or a Case that holds a model's inputs.
template <class T>
Message encode(Message head, const T& value);

/// Reads the value that follows the first part.
template <class T>
T decode(const Message& message);

}  // namespace opmux::compare
