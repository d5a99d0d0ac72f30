// CUDA_VISIBLE_DEVICES and its relatives. They agree that a bad entry ends the list, and differ
// over duplicates and over what an index looks like.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "machine.h"

namespace vramlab {
namespace {

enum class OnDuplicate { hide_all, skip, end_list };

std::string visibility_id(int number) {
  const api::Card card = describe_card(number);
  if (is_rocm()) return "GPU-" + std::string(card.uuid, card.uuid + sizeof card.uuid);
  char uuid[37];
  api::format_uuid(card, uuid);
  return format("GPU-%s", uuid);
}

// The card that an index or a unique UUID prefix names, or -1.
int card_named(const std::string& entry, const std::vector<int>& cards, bool canonical_only) {
  if (strncasecmp(entry.c_str(), "GPU-", 4) == 0) {
    int match = -1;
    for (const int card : cards) {
      if (strncasecmp(entry.c_str(), visibility_id(card).c_str(), entry.size()) != 0) continue;
      if (match >= 0) return -1;
      match = card;
    }
    return match;
  }
  char* rest = nullptr;
  const long index = strtol(entry.c_str(), &rest, 10);
  if (rest == entry.c_str() || index < 0 || index >= static_cast<long>(cards.size())) return -1;
  return canonical_only && entry != format("%ld", index) ? -1 : cards[index];
}

std::vector<int> filter_cards(const std::vector<int>& cards, const char* list, OnDuplicate rule) {
  if (!list) return cards;
  std::vector<int> chosen;
  unsigned taken = 0;
  while (*list) {
    const size_t length = strcspn(list, ",");
    const int card = card_named(std::string(list, length), cards, rule == OnDuplicate::skip);
    list += length + (list[length] == ',');
    if (card < 0) break;
    if (!(taken & bit(card))) {
      chosen.push_back(card);
      taken |= bit(card);
    } else if (rule == OnDuplicate::hide_all) {
      return {};
    } else if (rule == OnDuplicate::end_list) {
      break;
    }
  }
  return chosen;
}

std::vector<int> all_cards() {
  const char* order = getenv("CUDA_DEVICE_ORDER");
  const bool by_pci = !is_rocm() && order && strcmp(order, "PCI_BUS_ID") == 0;
  std::vector<int> cards;
  for (int index = 0; index < machine().cards; ++index) {
    cards.push_back(by_pci ? card_in_pci_slot(index) : index);
  }
  return cards;
}

}  // namespace

std::vector<int> read_rocr_cards() {
  return filter_cards(all_cards(), getenv("ROCR_VISIBLE_DEVICES"), OnDuplicate::end_list);
}

std::vector<int> read_visible_cards() {
  const char* cuda_list = getenv("CUDA_VISIBLE_DEVICES");
  if (!is_rocm()) return filter_cards(all_cards(), cuda_list, OnDuplicate::hide_all);
  // HIP on Windows does not run on ROCr.
  const auto cards = machine().platform == api::Platform::windows ? all_cards() : read_rocr_cards();
  const char* hip_list = getenv("HIP_VISIBLE_DEVICES");
  return filter_cards(cards, hip_list ? hip_list : cuda_list, OnDuplicate::skip);
}

}  // namespace vramlab
