//! `muster serve`

use super::run::Powers;
use super::{Format, Printed, complain, interrupted, print, say, with_engine};
use crate::host::grpc::{self, Listener, Place};
use crate::protocol::{Client, Context, Event, LoopId, Result, Shift, text};
use serde_json::Value;
use std::net::SocketAddr;
use std::path::PathBuf;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Listen on this Unix socket; by default one in Muster's own folder
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Listen on loopback instead, such as 127.0.0.1:50051; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", conflicts_with = "socket", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The project of chats, until a client selects another
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    #[command(flatten)]
    powers: Powers,
}

pub fn run(Arguments { socket, listen, workdir, powers }: Arguments) -> Result<Printed> {
    let (setup, folder) =
        (powers.setup(&workdir)?, workdir.canonicalize().context(|| format!("cannot use {}", workdir.display()))?);
    let (paths, place) =
        (setup.paths.clone(), listen.map(Place::Tcp).or(socket.map(Place::Socket)).unwrap_or(Place::Usual));
    with_engine(setup, async |client| {
        let (interrupted, ending, schedules) =
            (interrupted()?, CancellationToken::new(), client.schedules(None).await?.len());
        let listener = Listener::open(place, &paths).await?;
        print(Ok(Printed::new(format!("GRPC_LISTENING {}", listener.address()?), Value::Null)), Format::Text);
        if listener.address()?.rsplit_once('/').is_some_and(|(_, name)| !name.contains('@')) {
            say(
                "Without an @ in the socket's name, a Python or C++ client must set grpc.default_authority to localhost.",
            );
        }
        say(format!("Running the issue loop and {}. Ctrl+C ends it.", text::count(schedules, "schedule")));
        let unattended = async {
            let (issues, queue) = (super::issues::log(client, log), client.pump(LoopId::OWN, Shift::Standing(None)));
            tokio::select! { () = interrupted => {}, () = issues => {}, _ = queue => {}, () = keep_schedules(client) => {} }
        };
        let stopping = async {
            ending.run_until_cancelled(unattended).await;
            ending.cancel();
            Ok(())
        };
        tokio::try_join!(grpc::serve(listener, client.clone(), folder, ending.clone()), stopping)?;
        Ok(Printed::new("", Value::Null))
    })
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "write it like 127.0.0.1:50051")
}

fn log(line: String) {
    say(format!("{} {line}", jiff::ZonedDateTime::now().strftime("%F %T")))
}

async fn keep_schedules(client: &Client) {
    let (mut events, mut running) = (client.subscribe(Client::NOW), std::collections::HashSet::new());
    let clock = crate::host::keep_schedules(client.clone(), None, |fired| match fired {
        Ok(chore) => {
            let what = chore.fault.map_or(format!("Task {} has begun", chore.task.unwrap_or_default()), |fault| {
                format!("Not started ({fault})")
            });
            log(format!("{what}: {}", text::headline(&chore.text, 80)))
        }
        Err(error) => complain(&error),
    });
    let endings = async {
        while let Some((_, event)) = events.recv().await {
            let Event::Task { task } = event else { continue };
            if task.unasked.is_some() {
                running.insert(task.id);
            } else if running.remove(&task.id) {
                let digest = client.digest(task.root.clone(), false).await.unwrap_or_default();
                digest.iter().rfind(|it| it.chore.task == Some(task.id)).into_iter().for_each(|it| log(it.to_string()));
            }
        }
    };
    tokio::select! { () = clock => {}, () = endings => {} }
}
