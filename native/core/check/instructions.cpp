#include "instructions.h"

#include <dlfcn.h>
#include <string.h>
#include <unwind.h>

#include <initializer_list>

namespace vramlab {

#ifdef __x86_64__
namespace {

// The three encodings (legacy, VEX and EVEX) in one form, as far as the opcode.
struct Instruction {
  enum Prefix { kNone, k66, kF3, kF2 };
  enum Map { kOneByte, k0F, k0F38 };

  int prefix = kNone, map = kOneByte;
  bool is_wide = false, extends_index = false, extends_base = false;
  bool is_vex = false, is_evex = false, is_partial = false;  // partial: masked or broadcast
  uint64_t vector_bytes = 16;
  uint8_t opcode = 0;
  const uint8_t* operands = nullptr;
};

const uint8_t* read_vex(const uint8_t* code, Instruction& found) {
  const bool is_short = code[0] == 0xC5;
  const uint8_t last = code[is_short ? 1 : 2];
  found.is_vex = true;
  found.is_evex = code[0] == 0x62;
  found.prefix = last & 3;
  found.map = is_short ? 1 : code[1] & (found.is_evex ? 0x0F : 0x1F);
  found.extends_index = !is_short && !(code[1] & 0x40);
  found.extends_base = !is_short && !(code[1] & 0x20);
  found.is_wide = !is_short && last & 0x80;
  found.vector_bytes <<= found.is_evex ? code[3] >> 5 & 3 : last >> 2 & 1;
  found.is_partial = found.is_evex && code[3] & 0x17;
  return code + (is_short ? 2 : found.is_evex ? 4 : 3);
}

const uint8_t* read_legacy(const uint8_t* code, Instruction& found) {
  if (*code == 0x66) found.prefix = Instruction::k66;
  if (*code == 0xF3) found.prefix = Instruction::kF3;
  if (*code == 0xF2) found.prefix = Instruction::kF2;
  if (found.prefix) ++code;
  if ((*code & 0xF0) == 0x40) {
    found.is_wide = *code & 8;
    found.extends_index = *code & 2;
    found.extends_base = *code++ & 1;
  }
  if (*code != 0x0F) return code;
  found.map = code[1] == 0x38 ? Instruction::k0F38 : Instruction::k0F;
  return code + found.map;
}

Instruction decode(const uint8_t* code) {
  Instruction found;
  const bool is_vex = *code == 0xC4 || *code == 0xC5 || *code == 0x62;
  code = is_vex ? read_vex(code, found) : read_legacy(code, found);
  found.opcode = *code;
  found.operands = code + 1;
  return found;
}

bool is_any(uint8_t opcode, std::initializer_list<uint8_t> opcodes) {
  return memchr(opcodes.begin(), opcode, opcodes.size());
}

// Of the operand in memory, or 0 if it is not known.
uint64_t width_bytes(const Instruction& found) {
  const uint8_t opcode = found.opcode;
  const bool has_66 = found.prefix == Instruction::k66, has_f3 = found.prefix == Instruction::kF3;
  if (found.is_partial) return 0;
  if (found.map == Instruction::kOneByte && !found.is_vex) {
    if (!is_any(opcode, {0x89, 0x8B})) return 0;  // mov
    return found.is_wide ? 8 : has_66 ? 2 : 4;
  }
  if (found.map == Instruction::k0F38) {  // packed multiply-adds
    return has_66 && is_any(opcode, {0x98, 0xA8, 0xB8}) ? found.vector_bytes : 0;
  }
  if (found.map != Instruction::k0F) return 0;
  // Floating-point moves and arithmetic, packed unless the prefix makes them scalar
  if (is_any(opcode, {0x10, 0x11, 0x28, 0x29, 0x2B, 0x51, 0xC2}) ||
      (opcode >= 0x54 && opcode <= 0x5F && opcode != 0x5A && opcode != 0x5B)) {
    return has_f3 ? 4 : found.prefix == Instruction::kF2 ? 8 : found.vector_bytes;
  }
  if ((opcode == 0x7E && has_f3) || (opcode == 0xD6 && has_66)) return 8;  // movq
  // Integer moves, sums, differences and logic. Without a prefix they are MMX's.
  const bool is_integer = is_any(opcode, {0x6F, 0x7F, 0xE7, 0xF0, 0xD4, 0xDB, 0xEB, 0xEF}) ||
                          (opcode >= 0xF8 && opcode <= 0xFE);
  return is_integer && found.prefix ? found.vector_bytes : 0;
}

Address operand_address(const Instruction& found, uint64_t width, const greg_t* registers) {
  constexpr int kInOrder[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                              REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                              REG_R12, REG_R13, REG_R14, REG_R15};
  const auto value = [&](int number) { return static_cast<Address>(registers[kInOrder[number]]); };
  const uint8_t* code = found.operands;
  const int mode = *code >> 6;
  int base = *code++ & 7;
  Address address = 0;
  if (base == 4) {
    const int index = (*code >> 3 & 7) + 8 * found.extends_index;
    if (index != 4) address = value(index) << (*code >> 6);
    base = *code++ & 7;
  }
  const bool has_base = mode != 0 || base != 5;
  if (has_base) address += value(base + 8 * found.extends_base);
  if (mode == 1) address += static_cast<int8_t>(*code) * (found.is_evex ? width : 1);
  if (mode == 2 || !has_base) {
    int32_t displacement;
    memcpy(&displacement, code, sizeof displacement);
    address += displacement;
  }
  return address;
}

void* instruction_at(const ucontext_t& context) {
  return reinterpret_cast<void*>(context.uc_mcontext.gregs[REG_RIP]);
}

}  // namespace

Range bytes_touched(Address fault, const ucontext_t& context) {
  const Instruction found = decode(static_cast<const uint8_t*>(instruction_at(context)));
  const Range byte = span(fault, 1);
  const uint64_t width = width_bytes(found);
  if (!width) return byte;
  // An address that was worked out wrongly, such as a relative one, misses the fault.
  const Range whole = span(operand_address(found, width, context.uc_mcontext.gregs), width);
  return whole.contains(byte) ? whole : byte;
}

bool may_load_too_much(const ucontext_t& context) {
  Dl_info code;
  if (!dladdr(instruction_at(context), &code) || !strstr(code.dli_fname, "/libc.so")) return false;
  // It takes a return address, which lies past the instruction's first byte.
  void* function = _Unwind_FindEnclosingFunction(static_cast<char*>(instruction_at(context)) + 1);
  return function != reinterpret_cast<void*>(memmove) &&
         function != reinterpret_cast<void*>(memcpy);
}
#else
Range bytes_touched(Address fault, const ucontext_t&) { return span(fault, 1); }
bool may_load_too_much(const ucontext_t&) { return false; }
#endif

}  // namespace vramlab
