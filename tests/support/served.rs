//! `muster serve`, and the Python client in `clients/host.py`.

use super::{Output, World};
use std::io::{BufRead, BufReader};
use std::process::Child;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Served<'a> {
    world: &'a World,
    pub child: Child,
    pub address: String,
}

impl World {
    /// It also generates the client's stubs from the project's proto.
    pub fn serve(&self, flags: &[&str]) -> Served<'_> {
        let (mut child, mut line) = (self.spawn(&[&["serve"], flags].concat()), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let generate = "python3 -m grpc_tools.protoc --python_out=.. --grpc_python_out=..";
        self.sh(&format!("PYTHONPATH='{ROOT}/target/tools/python' {generate} -I '{ROOT}/proto' naia_agent.proto"));
        Served { world: self, child, address: line.trim().strip_prefix("GRPC_LISTENING ").unwrap().into() }
    }
}

impl Served<'_> {
    /// What the scenario prints.
    #[track_caller]
    pub fn host(&self, scenario: &str, token: &[&str]) -> String {
        let mut python = self.world.command("python3");
        python.env("PYTHONPATH", format!("{ROOT}/target/tools/python:{}", self.world.outside.display()));
        python.args(["-B", &format!("{ROOT}/tests/clients/host.py"), scenario, &self.address]).args(token);
        Output::of(python.spawn().unwrap()).exits(0).stdout.trim().into()
    }
}
