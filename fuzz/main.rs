//! libFuzzer's entry points. `scripts/fuzz` builds and runs them; a panic is a finding.

#![no_main]

mod config;
mod onnx;
mod packets;

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::LazyLock;

struct Target {
    seeds: fn() -> Vec<Vec<u8>>,
    run: fn(&[u8]),
    mutate: fn(&[u8], &mut fastrand::Rng) -> Option<Vec<u8>>,
}

static TARGET: LazyLock<Target> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("onnx") => Target { seeds: onnx::seeds, run: onnx::run, mutate: onnx::mutate },
    Ok("packets") => Target { seeds: packets::seeds, run: packets::run, mutate: packets::mutate },
    _ => Target { seeds: config::seeds, run: config::run, mutate: config::mutate },
});

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, capacity: usize) -> usize;
}

#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize() -> c_int {
    let corpus = PathBuf::from(std::env::var_os("FUZZ_CORPUS").expect("run scripts/fuzz"));
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer passes `size` readable bytes.
    let bytes = unsafe { std::slice::from_raw_parts(data, size) };
    (TARGET.run)(bytes);
    0
}

/// Changing bytes mostly breaks the syntax, so half of the changes are made to the structure.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(data: *mut u8, size: usize, capacity: usize, seed: u32) -> usize {
    // SAFETY: libFuzzer passes a buffer of `capacity` bytes, of which the first `size` are set.
    let bytes = unsafe { std::slice::from_raw_parts(data, size) };
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mutate = TARGET.mutate;
    match random.bool().then(|| mutate(bytes, &mut random)).flatten().filter(|changed| changed.len() <= capacity) {
        Some(changed) => {
            // SAFETY: it fits the buffer, and is a separate allocation.
            unsafe { data.copy_from_nonoverlapping(changed.as_ptr(), changed.len()) };
            changed.len()
        }
        // SAFETY: the arguments are libFuzzer's own.
        None => unsafe { LLVMFuzzerMutate(data, size, capacity) },
    }
}
