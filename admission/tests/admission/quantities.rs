use pgkeel_common::quantity::{Error, Quantity, respell};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

#[test]
fn every_recorded_quantity_gets_the_form_that_the_api_server_gave_it() {
    let cases = include_str!("quantities.jsonl");
    assert_eq!(cases.lines().count(), 389);
    for line in cases.lines() {
        let target: Value = serde_json::from_str(line).unwrap();
        let canonical = Quantity::try_from(&target["in"]).ok().map(|quantity| quantity.to_string());
        assert_eq!(canonical.as_deref(), target["out"].as_str(), "{line}");
    }
}

#[test]
fn huge_exponents_and_long_numbers_are_settled_without_being_expanded() {
    let parse = |text: &str| text.parse::<Quantity>().map(|quantity| quantity.to_string());
    assert_eq!(parse("1e999999999999999999999"), Err(Error::TooLarge));
    assert_eq!(parse("1e-999999999999999999999").as_deref(), Ok("1e-3"));
    assert_eq!(parse("0e2147483647").as_deref(), Ok("0"));
    assert_eq!(parse("1000E"), Err(Error::TooLarge));
    assert_eq!(parse(&"9".repeat(3 << 20)), Err(Error::TooLong));
}

#[test]
fn near_misses_get_the_right_spelling() {
    for (wrong, right) in [
        ("1GB", "1Gi"),
        ("1gi", "1Gi"),
        ("1 Gi", "1Gi"),
        ("0,5", "0.5"),
        ("1,024Mi", "1024Mi"),
        ("500 m", "500m"),
        ("2 cores", "2"),
    ] {
        assert_eq!(respell(wrong).as_deref(), Some(right), "{wrong}");
    }
    assert_eq!(respell("banana"), None);
}

/// Each suffix, with its value as a fraction.
const SUFFIXES: [(&str, u128, u128); 11] = [
    ("n", 1, 1_000_000_000),
    ("u", 1, 1_000_000),
    ("m", 1, 1000),
    ("", 1, 1),
    ("k", 1000, 1),
    ("G", 1_000_000_000, 1),
    ("Ki", 1 << 10, 1),
    ("Mi", 1 << 20, 1),
    ("Ti", 1 << 40, 1),
    ("e-2", 1, 100),
    ("E7", 10_000_000, 1),
];

/// A spelling, and its thousandths by plain integer arithmetic.
fn spelling() -> impl Strategy<Value = (String, u128)> {
    (0..1_000_000u128, 0..10u32, any::<u32>(), prop::sample::select(&SUFFIXES[..])).prop_map(
        |(whole, places, fraction, (suffix, times, over))| {
            let scale = 10u128.pow(places);
            let fraction = u128::from(fraction) % scale;
            let text = format!("{whole}.{fraction:0width$}{suffix}", width = places as usize);
            (text, ((whole * scale + fraction) * times * 1000).div_ceil(scale * over))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_quantity_is_its_exact_value_rounded_up_to_thousandths((text, millis) in spelling()) {
        prop_assert_eq!(text.parse::<Quantity>()?.millis(), millis);
    }

    #[test]
    fn the_canonical_form_keeps_the_value_and_is_its_own_canonical_form((text, millis) in spelling()) {
        let canonical = text.parse::<Quantity>()?.to_string();
        let again = canonical.parse::<Quantity>()?;
        prop_assert_eq!((again.millis(), again.to_string()), (millis, canonical));
    }

    #[test]
    fn quantities_compare_as_numbers((a, x) in spelling(), (b, y) in spelling()) {
        prop_assert_eq!(a.parse::<Quantity>()?.cmp(&b.parse()?), x.cmp(&y));
    }

    #[test]
    fn an_unquoted_decimal_means_what_the_quoted_one_does(whole in 0..100_000u32, fraction in 0..10_000u32) {
        let text = format!("{whole}.{fraction:04}");
        let float: Value = serde_json::from_str(&text)?;
        prop_assert_eq!(Quantity::try_from(&float)?.to_string(), text.parse::<Quantity>()?.to_string());
    }

    #[test]
    fn a_number_of_bytes_reads_back_the_same(kibibytes in 0..1u64 << 40, rest in 0..2u64) {
        let bytes = kibibytes * 1024 + rest * 976;
        let text = Quantity::from_bytes(bytes).to_string();
        let again = text.parse::<Quantity>()?;
        prop_assert_eq!((again.bytes(), again.to_string()), (bytes, text));
    }
}
