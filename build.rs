//! Links release builds with `layout.ld` and at a fixed address, which both save memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // The default linkers take such a script. One that the builder has chosen, such as mold, may not.
    let has_own_linker = env::var_os("RUSTC_LINKER").is_some()
        || ["linker", "fuse-ld", "ld-path"].iter().any(|flag| variable("CARGO_ENCODED_RUSTFLAGS").contains(flag));
    if variable("CARGO_CFG_TARGET_OS") == "linux" && variable("PROFILE") == "release" && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
        // Relocating the program gives each process a megabyte of its own, and fifty issues have fifty keepers. Libraries,
        // the heap and the stacks are still placed at random.
        if variable("CARGO_CFG_TARGET_ENV") == "gnu" && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
            println!("cargo::rustc-link-arg-bins=-no-pie");
        }
    }
}
