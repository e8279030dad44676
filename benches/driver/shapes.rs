//! The wider rows, as the probe's arguments. `docs/performance.md` lists the words.

/// The shapes of `ibv_post_send`. Each `{a|b}` makes a row for each choice. `SGES` and `BYTES`
/// stand for the most entries and inline bytes that are tried on the card.
const SENDS: &[&str] = &[
    "{send|send_imm|write_imm|read|cmp_swap|fetch_add}{|,list=16}",
    "{send|write},uc",
    "write,uc,list=16",
    "send,sges=0{|,list=16}",
    "write,sges={2|3|8|16|SGES}",
    "{send|read},sges={8|SGES}",
    "send,sges={2|4|8|SGES},list=16",
    "write,list={2|4|64}",
    "send,inline={1|8|64|128|256|BYTES}",
    "send,inline={8|64|BYTES},list=16",
    "write_imm,inline=16",
    "send,inline={32,sges=2|64,sges=4|200,sges=8|BYTES,sges=3|BYTES,sges=SGES}",
    "send,inline={32,sges=2|200,sges=8},list=16",
    "ud,{send_imm|list=16|sges=0|sges=2|sges=8|sges=2,list=16}",
    "ud,inline={32|256|64,sges=2|32,list=16}",
    "write,{signal=16|signal=16,list=16|sig_all|fence}",
    // A program asks for the room that its largest request needs, and most are smaller.
    "write,{max_sge=16|max_inline=256}{|,list=16}",
    "{write|write,list=16|send,sges=4|send,inline=32|ud},rewrite",
    "write,poller",
    "mixed,list=16",
];

const RECEIVES: &[&str] = &[
    "recv{|,srq},{sges=0|sges=2|sges=4|sges=16|sges=SGES|max_sge=4|rewrite|poller}",
    "recv{|,srq},sges={4|16},list=16",
    "recv,list={2|64}",
    "recv,srq,list={2|16|64}",
];

const POLLS: &[&str] = &[
    "poll,{send_imm|write_imm|ud|ud,list=16|list=4|list=64|srq,list=16}",
    "poll_sends,{write|send|read|fetch_add|write,list=16|write,signal=4|mixed}",
];

const CONNECTX_ONLY: &[&str] =
    &["windows{|,list=16}", "xrc,{send|write|read|inline=32|write,list=16}", "poll,xrc"];

/// `apps` and `cq-ex` have these on ConnectX.
const INFINIHOST_ONLY: &[&str] = &["mixed", "poll_empty", "poll,extended_cq{|,list=16}"];

const ETHERNET: &[&str] = &[
    "write",
    "ud{|,list=16|,inline=32}",
    "raw{|,list=16|,sges=4|,inline=64|,inline=64,sges=2}",
    "poll{|,ud}",
];

const EXTENDED_POLLS: &[&str] =
    &["poll,{ud|list=4|srq,list=16}", "poll_sends,write{|,list=16}", "poll_empty"];

const BUILDERS: &[&str] = &[
    "{send,sges=1|send_imm|write_imm|read|cmp_swap|fetch_add|mixed}",
    "write,{uc|list=2|list=64|signal=16|sges=16|max_inline=256}",
    "{read|ud|send,sges=4},list=16",
    "send,{sges=0|inline=200|inline=BYTES|inline=64,sges=4}",
    "send,{sges=SGES|sges=8,list=16|inline=200,sges=8,list=16}",
    "ud,inline=32",
];

const CONNECTX_ONLY_BUILDERS: &[&str] = &["windows", "xrc,write"];

pub fn is_infinihost(card: &str) -> bool {
    matches!(card, "arbel" | "tavor")
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (choices, after) = rest.split_once('}').expect("a pattern closes its braces");
    choices.split('|').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

fn on_card(card: &str, patterns: &[&[&str]]) -> Vec<String> {
    // Arbel's largest WQE is half the size of the others'.
    let (sges, bytes) = if card == "arbel" { ("27", "440") } else { ("30", "900") };
    let fit = |pattern: &str| expand(&pattern.replace("SGES", sges).replace("BYTES", bytes));
    patterns.concat().into_iter().flat_map(fit).collect()
}

pub fn wide(card: &str) -> Vec<String> {
    let own = if is_infinihost(card) { INFINIHOST_ONLY } else { CONNECTX_ONLY };
    on_card(card, &[SENDS, RECEIVES, POLLS, own])
}

pub fn builders(card: &str) -> Vec<String> {
    on_card(card, &[BUILDERS, if is_infinihost(card) { &[] } else { CONNECTX_ONLY_BUILDERS }])
}

pub fn ethernet() -> Vec<String> {
    ETHERNET.iter().copied().flat_map(expand).collect()
}

pub fn extended_polls() -> Vec<String> {
    EXTENDED_POLLS.iter().copied().flat_map(expand).collect()
}
