// One instruction as nvdisasm prints it, taken apart.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

using u8 = uint8_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

// Ends a launch. `other` is a second instruction that has a part in it.
struct Fault {
    std::string message;
    int other = -1;
};
struct Unknown {};  // an opcode, modifier or operand whose meaning is not known here

constexpr u32 RZ = 255, URZ = 63, PT = 7, FIRST_UNIFORM_PREDICATE = 8;

struct Operand {
    enum Kind { REGISTER, UNIFORM, PREDICATE, INTEGER, FLOAT, CONSTANT, ADDRESS, NAME } kind = REGISTER;
    enum Halves { BOTH, LOW_TWICE, HIGH_TWICE } halves = BOTH;
    u32 index = RZ, uniform = URZ, bank = 0;  // an address is register `index` + register `uniform` + value
    u32 skipped_bits = 0;
    i64 value = 0;
    bool negated = false, inverted = false, absolute = false, wide = false, sign_only = false;
    std::string name;
};

inline Operand constant_truth(bool truth) {
    Operand operand;
    operand.kind = Operand::PREDICATE, operand.index = PT, operand.inverted = !truth;
    return operand;
}

inline std::vector<std::string> split(const std::string& text, const char* separators) {
    std::vector<std::string> pieces;
    for (size_t at = 0, end; (at = text.find_first_not_of(separators, at)) != text.npos; at = end)
        end = text.find_first_of(separators, at), pieces.push_back(text.substr(at, end - at));
    return pieces;
}

// Whether `word` is `prefix` and then a number, or the letter that stands for `blank`.
inline bool is_numbered(const std::string& word, const std::string& prefix, u32 blank, u32& number) {
    const char next = word.compare(0, prefix.size(), prefix) ? 0 : word[prefix.size()];
    if (!isdigit(next) && next != 'Z' && next != 'T') return false;
    number = isdigit(next) ? atoi(&word[prefix.size()]) : blank;
    return true;
}

inline Operand parse_operand(const std::string& text, u32 float_bits) {
    Operand o;
    const size_t start = text.find_first_not_of("+-~!|");
    const std::string signs = text.substr(0, start), rest = text.substr(start);
    if (rest.rfind("0x", 0) == 0) return o.kind = o.INTEGER, o.value = strtoll(text.c_str(), nullptr, 16), o;
    if (isdigit(rest[0]) || rest == "INF" || rest == "QNAN" || rest == "SNAN")
        return o.kind = o.FLOAT, o.value = float_bits, o;
    o.negated = signs.find('-') != signs.npos, o.absolute = signs.find('|') != signs.npos;
    o.inverted = signs.find_first_of("~!") != signs.npos;

    const size_t open = rest.rfind('['), close = rest.rfind(']');
    const auto words = split(close == rest.npos ? rest : "]" + rest.substr(close + 1), ".|");
    if (open != rest.npos) {
        o.kind = rest[0] == 'c' ? o.CONSTANT : o.ADDRESS;
        if (o.kind == o.CONSTANT) o.bank = strtol(&rest[2], nullptr, 16);
        for (const auto& term : split(rest.substr(open + 1, close - open - 1), "+")) {
            if (is_numbered(term, "R", RZ, o.index)) o.wide = term.find(".64") != term.npos;
            else if (!is_numbered(term, "UR", URZ, o.uniform)) o.value = strtoll(term.c_str(), nullptr, 16);
        }
    } else if (is_numbered(words[0], "R", RZ, o.index)) o.kind = o.REGISTER;
    else if (is_numbered(words[0], "UR", URZ, o.index)) o.kind = o.UNIFORM;
    else if (is_numbered(words[0], "P", PT, o.index)) o.kind = o.PREDICATE;
    else if (is_numbered(words[0], "UP", PT, o.index))
        o.kind = o.PREDICATE, o.index += o.index == PT ? 0 : FIRST_UNIFORM_PREDICATE;
    else o.kind = o.NAME, o.name = rest, o.index = atoi(&rest[std::min(rest.find_first_of("0123456789"), rest.size())]);

    for (size_t i = 1; i < words.size() && o.kind != o.NAME; ++i) {
        const std::string& suffix = words[i];
        if (suffix == "H0_H0") o.halves = o.LOW_TWICE;
        else if (suffix == "H1_H1") o.halves = o.HIGH_TWICE;
        else if (suffix == "H1") o.skipped_bits = 16;
        else if (suffix.size() == 2 && suffix[0] == 'B') o.skipped_bits = 8 * (suffix[1] - '0');
        else if (suffix == "SIGN") o.sign_only = true;
        else if (suffix != "reuse" && suffix != "ROW" && suffix != "COL") throw Unknown{};
    }
    return o;
}

// A decoder takes each modifier and operand that it understands. If any is left, the instruction is refused.
struct Text {
    Operand guard = constant_truth(true);
    std::string opcode;
    std::vector<std::string> modifiers;
    std::vector<Operand> operands;

    Text(const std::string& line, u32 float_bits) {
        auto words = split(line, ", ");
        if (words[0][0] == '@') guard = parse_operand(words[0].substr(1), 0), words.erase(words.begin());
        modifiers = split(words[0], ".");
        opcode = modifiers[0], modifiers.erase(modifiers.begin());
        for (size_t i = 1; i < words.size(); ++i) {
            const Operand operand = parse_operand(words[i], float_bits);
            // A pair of halves is printed as two numbers, and is one operand.
            if (operand.kind != Operand::FLOAT || operands.back().kind != Operand::FLOAT) operands.push_back(operand);
        }
    }

    bool has(const char* modifier) {
        const auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
        return found != modifiers.end() && (modifiers.erase(found), true);
    }

    // The place among `choices` of the first modifier that is one of them.
    int which(const char* choices, int otherwise = -1) {
        const auto names = split(choices, " ");
        for (const std::string& modifier : modifiers)
            for (size_t i = 0; i < names.size(); ++i)
                if (modifier == names[i]) return has(names[i].c_str()), i;
        return otherwise;
    }

    void ignore(const char* names) {
        while (which(names) >= 0) {
        }
    }

    bool is(const char* opcodes) const {
        const auto names = split(opcodes, " ");
        return std::count(names.begin(), names.end(), opcode);
    }

    Operand next() {
        if (operands.empty()) throw Unknown{};
        const Operand first = operands[0];
        operands.erase(operands.begin());
        return first;
    }

    bool next_is(Operand::Kind kind) const { return !operands.empty() && operands[0].kind == kind; }
    Operand predicate(bool otherwise = true) {
        return next_is(Operand::PREDICATE) ? next() : constant_truth(otherwise);
    }
};
