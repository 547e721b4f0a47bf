//! Documents: adding, filing, searching and citing them.

use crate::support::*;

const GUIDE: &str = "# Shop\n\nWelcome.\n\n## Refunds\n\nThey take fourteen days.\n";

fn library() -> World {
    let page =
        "<html><style>p { color: teal }</style><h1>Shipping</h1><p>Parcels leave at <b>noon</b> &amp; dusk.</p></html>";
    World::new(&[
        ("docs/guide.md", GUIDE),
        ("docs/web/page.HTML", page),
        ("docs/tax.rs", "fn vatRate() -> u8 { 19 }\n"),
        ("docs/.env", "KEY=teal"),
    ])
}

fn add(world: &World, arguments: &[&str]) -> Vec<String> {
    let row = |it: &Value| {
        format!("{} {} {}", it["status"], it["address"], it["remark"]).replace('"', "").replace(" null", "")
    };
    world
        .muster(&[&["knowledge", "add", "--json"], arguments].concat())
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

fn search(world: &World, arguments: &[&str]) -> Vec<String> {
    let row = |it: &Value| format!("{} {}:{}", it["address"], it["path"], it["firstLine"]).replace('"', "");
    world.json(&[&["knowledge", "search"], arguments].concat())["results"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn each_file_is_reported_only_changes_are_read_and_addresses_survive_moves() {
    let world = library();
    let utf16 = Vec::from_iter("\u{feff}회의는 화요일\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    [("x-empty.txt", &b""[..]), ("x-image.png", b"\x89PNG\0"), ("x-latin.txt", b"caf\xe9"), ("x-wide.txt", &utf16)]
        .iter()
        .for_each(|(name, bytes)| world.put(&format!("docs/{name}"), bytes));
    world.sh("ln -s ~/.gitconfig docs/z-link");
    let mut report = add(&world, &["docs"]);
    report.sort();
    let expected = [
        "failed it is a link",
        "failed it is no text",
        "failed it is not in UTF-8",
        "indexed doc:1",
        "indexed doc:2",
        "indexed doc:3",
        "indexed doc:5",
        "stored doc:4 it has no text",
    ];
    assert!(report.len() == 8 && report.iter().zip(expected).all(|(row, start)| row.starts_with(start)), "{report:?}");
    for (query, place) in [
        ("refund", "doc:1 docs/guide.md:5"),
        ("vat rate", "doc:2 docs/tax.rs:1"),
        ("parcel", "doc:3 docs/web/page.HTML:1"),
        ("회의", "doc:5 docs/x-wide.txt:1"),
    ] {
        assert_eq!(search(&world, &[query]), [place]);
    }
    assert_eq!(search(&world, &["teal"]), [""; 0]);

    world.sh("rm docs/[xz]-*; mv docs/tax.rs docs/web/vat.rs; echo Or never. >> docs/guide.md");
    assert_eq!(
        add(&world, &["docs"])[..3],
        ["indexed doc:1 changed", "indexed doc:3 unchanged", "indexed doc:2 moved"]
    );
    assert_eq!(search(&world, &["회의"]), [""; 0]);
    world.muster(&["knowledge", "move", "docs/web", "archive/2026"]).exits(0);
    world.muster(&["knowledge", "move", "doc:1", "policies"]).exits(0);
    add(&world, &["docs"]);
    assert_eq!(search(&world, &["parcels refunds", "--in", "archive"]), ["doc:3 archive/2026/web/page.HTML:1"]);
    assert_eq!(search(&world, &["never"]), ["doc:1 policies/guide.md:5"]);
    world.put("docs/web/page.HTML", b"\0");
    assert_has(add(&world, &["docs"]).concat(), "failed it is no text");
    assert_eq!(search(&world, &["parcels"]), [""; 0]);
    world.muster(&["knowledge", "rm", "policies"]).exits(0);
    assert_eq!(
        (search(&world, &["refund"]).len(), world.has("docs/guide.md"), world.model.take_requests().len()),
        (0, true, 0)
    );
    assert_has(world.muster(&["knowledge", "add", "nothing"]).exits(1).stdout, "failed  nothing");
}

#[test]
fn an_answer_cites_what_it_was_given_or_abstains() {
    let world = library();
    add(&world, &["docs"]);
    let replies = ["Fourteen days [1], as `days[7]` has it.", "Fourteen days.", "A week [4].", "NO ANSWER"];
    world.model.script("Question:", replies.map(|reply| vec![text(reply)]));
    assert_has(
        world.muster(&["knowledge", "ask", "How long do refunds take?"]).exits(0).stdout,
        "has it.\n\n[1] doc:1#L5-7 docs/guide.md",
    );
    for question in ["refunds?", "refunds?", "refunds?", "Who is the king?"] {
        assert_eq!(
            world.json(&["knowledge", "ask", question]),
            json!({"answer": null, "abstained": true, "sources": []})
        );
    }
    assert_eq!(world.model.take_requests().len(), 4);
}

#[test]
fn each_agent_and_project_gets_only_the_documents_that_are_for_it() {
    let mut world = library();
    add(&world, &["docs/guide.md", "--private"]);
    add(&world, &["docs/tax.rs", "--persona", "legal"]);
    add(&world, &["docs/web", "--everywhere"]);
    let calls = || {
        vec![
            uses("knowledge_search", json!({"query": "refund vat parcel"})),
            uses("knowledge_read", json!({"address": "doc:2#L1-1"})),
        ]
    };
    let results = world.results(calls(), &[]);
    assert_has(&results[0], "doc:1#L5-7 guide.md\n```\n## Refunds");
    assert!(!results[0].contains("vatRate") && results[1].contains("no document"), "{results:?}");
    assert_has(&world.results(calls(), &["--persona", "Legal"])[1], "vatRate");

    // The scripted agent starts the server that it is told of, as ACP has it.
    let script = r#"
        eval "$(grep session/new "$STAGE/heard" | python3 -c 'if True:
            import json, shlex, sys
            server = json.load(sys.stdin)["params"]["mcpServers"][0]
            print("serve() {", shlex.join(["env", "{name}={value}".format(**server["env"][0]), server["command"], *server["args"]]), "; }")')"
        call() { printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' "$@"; }
        coproc serve
        {   call 1 initialize '{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}'
            echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
            call 2 tools/call '{"name":"knowledge_search","arguments":{"query":"refund vat parcel"}}'
            call 3 tools/call '{"name":"knowledge_read","arguments":{"address":"doc:1"}}'
            call 4 tools/call '{"name":"memory_search","arguments":{"query":"x"}}'
        } >&"${COPROC[1]}"
        head -n 4 <&"${COPROC[0]}" > answers"#;
    world.fake_agent(&format!("bash -c {}; reply Done", shlex::try_quote(script).unwrap()), "");
    for level in levels() {
        world.sh(&format!("rm -f answers ../stage/heard; muster config set sandbox.level {level}"));
        world.muster(&["run", "--agent", "fake", "go", "--accept", "unverified"]).exits(0);
        ["Parcels leave", "no document doc:1", "no such tool"]
            .iter()
            .for_each(|part| assert_has(world.read("answers"), part));
        ["fourteen", "vatRate"].iter().for_each(|part| assert_lacks(world.read("answers"), part));
    }

    world.project = world.stage();
    assert_eq!(search(&world, &["refund vat parcel", "--persona", "legal"]), ["doc:3 web/page.HTML:1"]);
}
