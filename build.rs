//! Links release builds with `layout.ld` and packed relocations, which save memory.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // The default linkers take such a script. One that the builder has chosen, such as mold, may not.
    let has_own_linker = env::var_os("RUSTC_LINKER").is_some()
        || ["linker", "fuse-ld", "ld-path"].iter().any(|flag| variable("CARGO_ENCODED_RUSTFLAGS").contains(flag));
    if variable("CARGO_CFG_TARGET_OS") == "linux" && variable("PROFILE") == "release" && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
        // The usual table of relocations is most of a megabyte, which every process reads as it starts.
        if variable("HOST") == variable("TARGET") && glibc_version() >= Some((2, 36)) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let said = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let (major, minor) = said.trim().strip_prefix("glibc ")?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
