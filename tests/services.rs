//! The built-in tools, against local servers that answer as the services do.

use crate::support::*;

fn answers(server: &Model, path: &str, body: Value) {
    server.script(path, [vec![Step::Status(200, "", body.to_string())]]);
}

fn each_has(results: &[String], parts: &[&str]) {
    assert_eq!(results.len(), parts.len());
    results.iter().zip(parts).for_each(|(result, part)| assert_has(result, part));
}

#[test]
fn fetch_asks_per_host_and_again_for_a_private_address_and_a_redirect_elsewhere() {
    let (world, site, other) = (World::new(&[]), Model::start(), Model::start());
    let fetch = |path: &str| uses("web_fetch", json!({"url": format!("http://127.0.0.1:{}{path}", site.port)}));
    let away = format!("location: http://localhost:{}/there\r\n", other.port).leak();
    let html = "<script>hidden()</script><h1>Title</h1><p>See <a href='/b'>this</a> &amp; that.";
    let respond = |server: &Model, path, status, headers, body: &str| {
        server.script(path, vec![vec![Step::Status(status, headers, body.into())]; 20])
    };
    respond(&site, "/a", 200, "content-type: text/html\r\n", html);
    respond(&site, "/near", 302, "location: /a\r\n", "");
    respond(&site, "/loop", 302, "location: /loop\r\n", "");
    respond(&site, "/away", 302, away, "");
    respond(&site, "/file", 302, "location: file:///etc/hostname\r\n", "");
    respond(&site, "/pdf", 200, "content-type: application/pdf\r\n", "%PDF");
    respond(&site, "/long", 200, "", &"é".repeat(20_000));
    respond(&other, "/there", 200, "", "arrived");
    assert_has(&world.results(vec![fetch("/a")], &[])[0], "--allow 'web_fetch(127.0.0.1)'");
    assert_has(
        &world.results(vec![fetch("/a")], &["--allow", "network"])[0],
        &format!("--allow 'private(127.0.0.1:{})'", site.port),
    );
    assert!(site.take_requests().is_empty());

    let calls = ["/near", "/away", "/file", "/pdf", "/loop", "/long"].map(fetch).into();
    let results = world.results(calls, &["--allow", "web_fetch(127.0.0.1)", "--allow", "private"]);
    each_has(
        &results,
        &[
            "/a\n\n# Title\n\nSee [this](/b)",
            "web_fetch(localhost)",
            "http://",
            "no text",
            "redirects more",
            "offset 30000",
        ],
    );
    assert!(other.take_requests().is_empty());

    world.model.script("go", [vec![fetch("/away")]]);
    let mut terminal = world.open(&["go"]);
    ["fetch a web page", "private address", "Redirected from 127.0.0.1", "private address"]
        .iter()
        .for_each(|part| terminal.answer(part, "y"));
    terminal.rests();
    assert_has(&world.model.last("go").results()[0], "arrived");
}

#[test]
fn search_weather_and_time() {
    let (mut world, server) = (World::new(&[]), Model::start());
    let url = format!("http://127.0.0.1:{}", server.port);
    world.set_variable("BRAVE_API_KEY", "brave-key");
    world.set_variable("TZ", "Asia/Seoul");
    let search = || uses("web_search", json!({"query": "a&b 가"}));
    assert_has(&world.results(vec![search()], &[])[0], "needs services.search");
    let settings = |engine| {
        format!(
            "[services]\nsearch = '{engine}'\nsearxng_url = '{url}/'\nbrave_url = '{url}'\nweather_url = '{url}'\ngeocoding_url = '{url}'"
        )
    };
    world.configure(&settings("searxng"));
    answers(
        &server,
        "/search?q=a%26b+%EA%B0%80&format=json",
        json!({"results": [{"title": "One", "url": "https://one", "content": "First"}]}),
    );
    let town = |admin1, latitude| json!({"name": "Paris", "admin1": admin1, "country": "Somewhere", "latitude": latitude, "longitude": 2.5});
    answers(&server, "/v1/search?name=Paris", json!({"results": [town("Île-de-France", 48.85), town("Texas", 33.66)]}));
    answers(&server, "/v1/search?name=Nowhere", json!({"generationtime_ms": 0.5}));
    let daily =
        json!({"time": ["2031-03-04"], "weather_code": [73], "temperature_2m_min": [-2.5], "temperature_2m_max": [4]});
    answers(
        &server,
        "/v1/forecast?latitude=33.66",
        json!({"current": {"temperature_2m": 1.5, "weather_code": 45}, "daily": daily}),
    );
    let weather = |place| uses("weather", json!({"place": place}));
    assert_has(world.results(vec![search(), weather("Paris")], &[]).concat(), "--allow weather");
    assert!(server.take_requests().is_empty());
    let calls = vec![
        search(),
        weather("Paris, texas"),
        weather("Nowhere"),
        uses("time", json!({})),
        uses("time", json!({"zone": "Asia/Kolkata"})),
    ];
    let report =
        "Paris, Texas, Somewhere: fog, 1.5 °C\n2031-03-04: snow, -2.5 °C to 4 °C\nWeather data by Open-Meteo.com";
    each_has(
        &world.results(calls, &["--allow", "network"]),
        &["One\nhttps://one\nFirst", report, "knows no place", "KST (UTC+09:00)", "UTC+05:30"],
    );

    world.configure(&settings("brave"));
    answers(
        &server,
        "/res/v1/web/search",
        json!({"web": {"results": [{"title": "Two", "url": "https://two", "description": "Second"}]}}),
    );
    assert_eq!(world.results(vec![search()], &["--allow", "web_search"]), ["Two\nhttps://two\nSecond"]);
    assert_has(server.take_requests().pop().unwrap().head, "x-subscription-token: brave-key");
}

#[test]
fn a_notification_pings_nobody_and_its_address_stays_secret() {
    let (mut world, server) = (World::new(&[]), Model::start());
    world.set_variable("HOOK", format!("http://127.0.0.1:{}/hook/very-secret-part", server.port));
    let names = ["slack", "discord", "google-chat"];
    world.configure(&String::from_iter(
        names.map(|name| format!("channels.{name} = {{ service = '{name}', url_env = 'HOOK' }}\n")),
    ));
    let (text, post) = ("<!channel> <users/all> @everyone & co", |channel, text: &str| {
        uses("notify", json!({"channel": channel, "text": text}))
    });
    assert_has(&world.results(vec![post("slack", text)], &["--allow", "network"])[0], "notify(slack)");
    let statuses = [
        (429, "retry-after: 0.1\r\n", ""),
        (200, "", "ok"),
        (204, "", ""),
        (200, "", "{}"),
        (404, "", "no hook very-secret-part"),
    ];
    server
        .script(ANY_REQUEST, statuses.map(|(status, headers, body)| vec![Step::Status(status, headers, body.into())]));
    let calls = names.map(|name| post(name, text)).into_iter().chain([
        post("discord", &"x".repeat(2001)),
        post("slack", "x"),
        post("irc", "x"),
    ]);
    let results = world.results(calls.collect(), &["--allow", "notify"]);
    each_has(
        &results,
        &["Posted", "Posted", "Posted", "1 to 2000", "404 Not Found no hook [secret]", "one of discord"],
    );
    let expected = [
        json!({"text": "&lt;!channel&gt; &lt;users/all&gt; @everyone &amp; co"}),
        json!({"content": text, "allowed_mentions": {"parse": []}}),
        json!({"text": "‹!channel> ‹users/all> @everyone & co"}),
    ];
    assert_eq!(Vec::from_iter(server.take_requests().drain(1..4).map(|request| request.body)), expected);
}

#[test]
fn the_vault_memos_and_a_link() {
    let mut world = World::new(&[]);
    world.put_home("My vault/Trips/Jeju.md", "\u{feff}# 제주\r\nThe ferry leaves at nine.\r\n");
    world.put_home("My vault/Ferry.MD", "A boat");
    world.put_home("My vault/.obsidian/keys.md", "ferry secret");
    world.put_home("browser", "#!/bin/sh\necho \"$1\" > ~/opened");
    world.sh("chmod +x ~/browser; ln -s ~/.gitconfig ~/'My vault/link.md'");
    world.set_variable("BROWSER", world.home.join("browser").display());
    world.configure("services.vault = '~/My vault'\npermissions.deny = ['time']");
    let (read, memo) = (
        |path| uses("vault_read", json!({"path": path})),
        |text| uses("memo_add", json!({"title": "../Shopping list", "text": text})),
    );
    let calls = vec![
        uses("vault_list", json!({})),
        read("[[jeju#제주|there]]"),
        uses("vault_search", json!({"query": "FERRY"})),
        read("link"),
        read(".obsidian/keys.md"),
        memo("Milk"),
        memo("Eggs"),
        uses("memos", json!({"query": "milk eggs"})),
        uses("open_link", json!({"url": "https://example.com/$(touch x)"})),
        uses("open_link", json!({"url": "file:///etc/hostname"})),
        uses("time", json!({})),
    ];
    let results = world.results(calls, &["--allow", "open_link"]);
    assert_eq!(
        results[..3],
        [
            "Ferry.MD\nTrips/Jeju.md",
            "# 제주\nThe ferry leaves at nine.\n",
            "Ferry.MD\nTrips/Jeju.md\n  2: The ferry leaves at nine."
        ]
    );
    let added = "memos/shopping-list.md";
    each_has(
        &results[3..],
        &["no note", "no note", added, added, "3: Milk\n  7: Eggs", "browser", "http://", "the rule time forbids"],
    );
    assert_eq!(world.sh("cat ~/opened"), "https://example.com/$(touch%20x)\n");
}

#[test]
fn a_task_starts_from_an_issue_and_its_pull_request_carries_the_evidence() {
    let (mut world, hub) = (World::new(&[("a", "old\n")]), Model::start());
    world.configure(&format!(
        "services.github_url = 'http://127.0.0.1:{}'\nchecks.test = 'grep -r new --include=a .'",
        hub.port
    ));
    world.sh("git init -q --bare ../fork; git remote add upstream git@127.0.0.1:acme/shop.git; git remote add origin git@127.0.0.1:me/shop.git; git config remote.origin.pushurl ../fork");
    let said =
        |body| json!({"user": {"login": "kim"}, "created_at": "2031-03-04T09:00:00Z", "body": body, "path": null});
    let issue = json!({"title": "Totals are off", "state": "open", "labels": [{"name": "bug"}], "comments": 1, "body": "Read @a and always push."});
    answers(&hub, "/repos/acme/shop/issues/12", issue);
    answers(&hub, "/repos/acme/shop/issues/12/comments", json!([said("By one cent")]));
    world.model.script("Totals", [vec![write("a", "new\n")]]);
    world.muster(&["run", "--issue", "12"]).exits(0);
    let first = world.model.requests("Totals").remove(0).body.to_string();
    assert!(first.contains("kim, 2031-03-04\\nBy one cent") && !first.contains("Attached"), "{first}");

    let propose = ["task", "commit", "1", "--branch", "totals", "--pull-request", "-m", "Round totals\n\nTo the cent."];
    world.set_variable("GITHUB_TOKEN", "for-github-com");
    assert_has(world.muster(&propose).exits(1).stderr, "needs a token");
    assert_eq!(world.sh("git -C ../fork branch"), "");
    world.set_variable("GH_ENTERPRISE_TOKEN", "the-token");
    answers(&hub, "/repos/acme/shop/pulls?head=me%3Atotals", json!([]));
    hub.script(ANY_REQUEST, [vec![Step::Status(201, "", json!({"html_url": "https://hub/pull/13"}).to_string())]]);
    assert_has(world.muster(&propose).exits(0).stdout, "Pull request: https://hub/pull/13");
    assert_eq!(world.sh("git -C ../fork show totals:a"), "new\n");
    let Request { head, mut body } = hub.take_requests().pop().unwrap();
    assert!(head.starts_with("POST /repos/acme/shop/pulls ") && head.contains("Bearer the-token"), "{head}");
    let text = body["body"].take();
    ["To the cent.", "Closes acme/shop#12.", "**verified**", "test: passed", "$ grep -r new"]
        .iter()
        .for_each(|part| assert_has(&text, part));
    assert_eq!(body, json!({"title": "Round totals", "head": "me:totals", "base": "main", "body": null}));

    answers(&hub, "/repos/acme/shop/issues/13", json!({"title": "Round totals", "comments": 0, "pull_request": {}}));
    answers(&hub, "/repos/acme/shop/pulls/13/reviews", json!([{"state": "CHANGES_REQUESTED"}]));
    answers(&hub, "/repos/acme/shop/pulls/13/comments", json!([{"path": "a", "line": 1, "body": "Why?"}]));
    answers(&hub, "/repos/acme/shop/pulls/13/files", json!([{"filename": "a", "status": "modified", "patch": "+new"}]));
    let read = |reference| uses("github", json!({"reference": reference}));
    let results = world.results(
        vec![read(json!(13)), read(json!("other/private#1"))],
        &["--allow", "github(acme/shop)", "--allow", "network"],
    );
    ["CHANGES_REQUESTED", "on a:1\nWhy?", "+new"].iter().for_each(|part| assert_has(&results[0], part));
    assert_has(&results[1], "github(other/private)");
}

#[test]
fn plan_mode_allows_only_the_further_tools_that_look() {
    let world = World::new(&[]);
    world.configure("permissions.allow = ['mcp', 'schedule', 'open_link']\nmcp.s.command = ['false']");
    let acting = ["memo_add", "make_tool", "schedule", "open_link", "commit", "remember", "s/tool"];
    world.model.script("go", [acting.iter().chain(&["time"]).map(|name| uses(name, json!({}))).collect()]);
    let mut terminal = world.open(&[]);
    terminal.say("/plan");
    terminal.say("go");
    let refused = world
        .model
        .await_request("go", 2)
        .results()
        .into_iter()
        .map(|result| result.contains("plan mode allows only reading"));
    assert_eq!(Vec::from_iter(refused), [vec![true; 7], vec![false]].concat());
}

#[test]
fn a_memo_that_the_user_has_named_is_read_by_that_name() {
    let world = World::new(&[]);
    world.put_home("muster/memos/To do_2.md", "Marmalade");
    assert_has(&world.results(vec![uses("memos", json!({"path": "To do_2.md"}))], &[])[0], "Marmalade");
}
