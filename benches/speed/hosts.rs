//! One turn through each other interface: gRPC, ACP, the issue loop, and a screen that attaches.

use crate::probe::{Probe, end_all};
use crate::support::*;
use crate::{figure, heading, median, millis};
use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

pub fn run() {
    heading(&["Interface", "Time, ms"]);
    let world = World::new(&[("README.md", "# Demo\n")]);
    let row = |work: &str, time: f64| println!("| {work} | {} |", figure(time));
    for line in world.serve(&[]).host("timings", &[]).lines() {
        line.rsplit_once(' ').into_iter().for_each(|(work, time)| row(work, time.parse().unwrap()));
    }
    end_all();

    let began = Instant::now();
    let mut agent = world.command(&MUSTER).arg("acp").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut lines) = (agent.stdin.take().unwrap(), BufReader::new(agent.stdout.take().unwrap()).lines());
    let mut ask = |method: &str, params: Value| {
        writeln!(stdin, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        let mut messages = lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == 1).unwrap().get("result").unwrap().clone()
    };
    ask("initialize", json!({"protocolVersion": 1}));
    let session = ask("session/new", json!({"cwd": world.project, "mcpServers": []}))["sessionId"].take();
    row("ACP, from the start to a session", began.elapsed().as_secs_f64() * 1000.0);
    let prompt = json!({"sessionId": session, "prompt": [{"type": "text", "text": "hello"}]});
    row("ACP, a prompt", median(21, || millis(|| ask("session/prompt", prompt.clone()))));
    drop(stdin);
    agent.wait().unwrap();

    world.model.respond(|request| {
        let is_due = request.opens_with("Implement the request") && request.results().is_empty();
        vec![if is_due { write("made", "") } else { text("VERDICT: PASS") }]
    });
    row("An issue through nine steps", median(5, || millis(|| world.muster(&["loop", "start", "do it"]).exits(0))));

    let queued = crate::scale::scaled(100);
    let order = |number| {
        format!(
            "{}\n",
            json!({"id": number, "command": "start", "request": {"text": "do it", "workspacePath": world.project}})
        )
    };
    world.put("../orders", String::from_iter((0..queued).map(order)));
    let whole = millis(|| world.sh("muster loop serve < ../orders"));
    let sql = "SELECT count(*) FROM issues WHERE state = 'completed'";
    assert_eq!(world.database().query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() as usize, queued + 5);
    row(&format!("Each of {queued} issues in a queue"), whole / queued as f64);
    let receipts = world.model.take_requests().len();
    row(&format!("`budget verify` of about {receipts} receipts"), millis(|| world.sh("muster budget verify")));

    let mut first = Probe::open(&world, &[&MUSTER, "hello again"]);
    first.sees(first.started, "VERDICT");
    let attach = || {
        let mut probe = Probe::open(&world, &[&MUSTER, "attach"]);
        (probe.sees(probe.started, "hello again"), probe)
    };
    let attached = Vec::from_iter(std::iter::repeat_with(attach).take(5));
    row("`muster attach`, until the conversation shows", crate::percentile(attached.iter().map(|it| it.0), 0.5));
    end_all();
}
