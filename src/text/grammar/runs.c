/* Inside a string nearly the whole vocabulary is allowed, and a mask steps through all of it. So
 * while a frame has room, ordinary characters are only checked and counted, in the state's high
 * half. Any other byte goes to the frames. */
#include "text/grammar/frames.h"

typedef union {
    grammar_state state;
    struct {
        frame_offset offset;
        uint16_t n_codes; /* that have begun */
        uint8_t n_left;   /* bytes of the last */
        uint8_t lead;     /* its first byte, until the second has come */
    };
} run;
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the offset is the low half");

/* Apart, so that a step within a run saves no registers. */
__attribute__((noinline)) static frame_offset end_run(grammar_matcher *matcher, run ended,
                                                      uint8_t byte)
{
    if (ended.n_codes == 0)
        return frame_step(matcher, ended.offset, byte);
    const frame *old;
    frame *text = frame_follow(matcher, ended.offset, &old);
    if (!text)
        return GRAMMAR_NO_STATE;
    for (size_t i = 0; i < old->n_items; i++)
        frame_add(text, frame_item_at(old, i))->cursor.n_codes += ended.n_codes;
    return frame_step(matcher, frame_commit(matcher, text), byte);
}

/* Four first bytes narrow the second, against long forms, surrogates and codes past the last. */
static bool continues_utf8(uint8_t lead, uint8_t byte)
{
    return byte >= (lead == 0xE0   ? 0xA0
                    : lead == 0xF0 ? 0x90
                                   : 0x80) &&
           byte <= (lead == 0xED   ? 0x9F
                    : lead == 0xF4 ? 0x8F
                                   : 0xBF);
}

grammar_state grammar_step(grammar_matcher *matcher, grammar_state state, uint8_t byte)
{
    run next = {state};
    if (state == GRAMMAR_NO_STATE || (next.n_left && !continues_utf8(next.lead, byte)))
        return GRAMMAR_NO_STATE;
    if (next.n_left) {
        next.n_left--;
        next.lead = 0;
        return next.state;
    }
    const bool ordinary =
        byte < 0x80 ? byte >= ' ' && byte != '"' && byte != '\\' : byte >= 0xC2 && byte <= 0xF4;
    if (!ordinary || next.n_codes >= frame_at(matcher, next.offset)->room)
        return end_run(matcher, next, byte);
    next.n_codes++;
    next.n_left = (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
    next.lead = byte;
    return next.state;
}
