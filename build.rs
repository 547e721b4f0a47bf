//! Generates the gRPC service from its proto file, without a system protoc.

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["naia_agent.proto"], ["proto"])?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(files)?)
}
