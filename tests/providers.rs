//! What the build says of a bad entry in `providers.toml`.

#[path = "../build/providers.rs"]
mod providers;

const GOOD: &str = r#"[[provider]]
name = "first"
family = "cards::first"
driver_id = 2
kernel_abi = [2, 4]
pci = ["15b3:1003"]

[[release]]
versions = [36, 56]
private_abi = 34
public_abi = 14
context_offset = 320
new_verbs = ["poll_cq", "alloc_pd"]

[[release]]
versions = [57, 58]
private_abi = 57
public_abi = 14
context_offset = 320
new_verbs = ["create_cq"]
"#;

#[test]
fn each_release_has_its_verbs_in_order() {
    let tables = providers::generate(GOOD).unwrap();
    assert!(tables.drivers.contains("Match::pci(0x15b3, 0x1003), Match::END"));
    assert!(tables.releases.contains("&[Verb::alloc_pd, Verb::poll_cq, ]"));
    assert!(tables.releases.contains("&[Verb::alloc_pd, Verb::create_cq, Verb::poll_cq, ]"));
}

#[test]
fn a_file_as_people_type_and_save_it_gives_the_same_tables() {
    let typed = GOOD.replace("15b3:1003", " 0x15B3 : 0X1003 ").replace('\n', " \r\n");
    let tables = providers::generate(&format!("\u{feff}{typed}")).unwrap();
    assert_eq!(tables.drivers, providers::generate(GOOD).unwrap().drivers);
}

#[test]
fn a_bad_entry_is_named_with_its_line() {
    for (good, bad, line, cause) in [
        ("15b3:1003", "15b3-1003", 6, "is not a PCI id"),
        ("15b3:1003", "15b3:10030", 6, "is not a PCI id"),
        (r#""15b3:1003""#, r#""15b3:1003", "15B3:1003""#, 6, "first already claims 15b3:1003"),
        (r#""15b3:1003""#, "", 2, "first matches no device"),
        (r#""first""#, r#""two words""#, 2, "must be printable ASCII"),
        ("cards::first", "cards::first>(); evil", 3, "is not the path of a module"),
        ("driver_id", "driver", 4, "unknown field `driver`"),
        ("driver_id = 2", "driver_id = -2", 4, "expected u32"),
        ("[2, 4]", "[4, 2]", 5, "runs backwards, from 4 to 2"),
        ("[57, 58]", "[56, 58]", 16, "56 does not follow 56"),
        ("private_abi = 57", "private_abi = 34", 16, "the same two ABI numbers"),
        ("320", "321", 12, "321 is not a multiple of 8"),
        ("create_cq", "poll_cq", 20, "is not the name of a new verb"),
    ] {
        let error = providers::generate(&GOOD.replacen(good, bad, 1)).unwrap_err();
        let is_right =
            error.starts_with(&format!("providers.toml:{line}: ")) && error.contains(cause);
        assert!(is_right, "{bad}: {error}");
    }
}
