//! Generates the gRPC service from its proto file, without a system protoc, and lays out the release binary.

use protox::prost::Message;
use std::env::var;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto\ncargo::rerun-if-changed=link");
    link_arguments().into_iter().flatten().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    let files = protox::compile(["naia_agent.proto"], ["proto"])?;
    std::fs::write(std::path::Path::new(&var("OUT_DIR")?).join("descriptors"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(files)?)
}

/// Both save start-up time and memory. Only the default linker is known to take them.
fn link_arguments() -> Option<Vec<String>> {
    let (target, flags) = (var("TARGET").ok()?, var("CARGO_ENCODED_RUSTFLAGS").ok()?);
    let is_usual = target == var("HOST").ok()? && var("RUSTC_LINKER").is_err() && !flags.contains("link");
    if !is_usual || target != "x86_64-unknown-linux-gnu" || var("PROFILE").ok()? != "release" {
        return None;
    }
    let mut arguments = vec!["-T".into(), format!("{}/link/start-up.ld", var("CARGO_MANIFEST_DIR").ok()?)];
    // Older loaders do not know packed relocations.
    let glibc = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let minor: u32 = String::from_utf8(glibc).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()?;
    arguments.extend((minor >= 36).then(|| "-Wl,-z,pack-relative-relocs".into()));
    Some(arguments)
}
