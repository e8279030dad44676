//! What a program sees of memory that the card is reading or writing.

use crate::support::*;

cases! {
    "dma":
    CONNECTX3, OURS => [a_read_tears_no_word, a_write_tears_no_word, the_last_byte_lands_last];
    FORMATS, OURS => [
        an_srq_is_refilled_while_messages_arrive,
        long_messages_arrive_whole_from_any_address,
        long_sends_that_share_an_srq_keep_their_receives,
    ];
}
