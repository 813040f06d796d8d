//! libFuzzer's way in. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("TROTH_FUZZ").unwrap_or_default();
    troth_fuzz::TARGETS
        .iter()
        .find(|(known, _)| *known == name)
        .expect("TROTH_FUZZ names no target")
        .1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
