//! One running process of an external agent, in its sandbox, and the channel to it.

use super::acp::Acp;
use super::claude::Claude;
use super::codex::Codex;
use super::dialect::{Dialect, Out, Signal, Start};
use super::knowledge;
use super::pi::Pi;
use super::profile::{Channel, Profile};
use crate::process::{self, Exit, Job, Sandbox, Wiring};
use crate::protocol::{Error, Level, Result, text};
use crate::workspace::{Workspace, blocking};
use serde_json::Value;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

const LONGEST_MESSAGE: u64 = 64 << 20;

pub struct Session {
    pub dialect: Box<dyn Dialect>,
    pub out: Out,
    /// Ends with why it can say no more.
    heard: mpsc::Receiver<Result<Value>>,
    sandbox: Arc<Sandbox>,
    /// The shared documents are served for as long as it runs.
    pub serving: Option<tokio_util::task::AbortOnDropHandle<()>>,
}

impl Session {
    /// Its first signals lead up to `Ready`.
    pub async fn launch(profile: &Profile, start: Start, workspace: &Workspace) -> Result<Self> {
        let (mut dialect, arguments): (Box<dyn Dialect>, _) = match profile.maker.channel {
            Channel::Acp => (Box::new(Acp::new(start.clone())), profile.maker.arguments.clone()),
            Channel::Claude => boxed(Claude::new(start.clone())?),
            Channel::Codex => boxed(Codex::new(start.clone())),
            Channel::Pi => boxed(Pi::new(start.clone())?),
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (sandbox, job) = prepare(profile, &start, workspace, arguments, (Wiring::Channel, theirs.into())).await?;
        ours.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let ((messages, outbox), (inbox, heard)) = (mpsc::unbounded_channel(), mpsc::channel(256));
        tokio::spawn(process::write_lines(outbox, writer));
        let running = sandbox.clone();
        tokio::spawn(async move {
            let run = async {
                let exit = running.run(job, |_| {}).await;
                running.close().await;
                exit
            };
            let (exit, stray) = tokio::join!(run, read(BufReader::new(reader), &inbox));
            inbox.send(Err(ended(exit, &stray))).await.ok();
        });
        let mut out = Out { signals: Default::default(), messages };
        dialect.open(&mut out);
        Ok(Self { dialect, out, heard, sandbox, serving: None })
    }

    pub fn is_alive(&self) -> bool {
        self.sandbox.is_alive()
    }

    /// Takes in one message, which may give no signal. Dropping the future loses nothing.
    pub async fn listen(&mut self) -> Result<()> {
        let message = self.heard.recv().await.unwrap_or_else(|| Err(Error::agent("it has ended")))?;
        self.dialect.hear(message, &mut self.out);
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Signal> {
        loop {
            match self.out.signals.pop_front() {
                Some(signal) => return Ok(signal),
                None => self.listen().await?,
            }
        }
    }
}

fn boxed<D: Dialect + 'static>((dialect, arguments): (D, Vec<String>)) -> (Box<dyn Dialect>, Vec<String>) {
    (Box::new(dialect), arguments)
}

/// Runs the agent's own client on `terminal`, in the sandbox that its channel has.
pub async fn run_client(profile: &Profile, start: &Start, workspace: &Workspace, terminal: OwnedFd) -> Result<Exit> {
    let mut arguments = profile.maker.resume.clone();
    arguments.extend(start.resumed().map(String::from));
    match profile.maker.channel {
        Channel::Claude => arguments.extend(Claude::settings(start)),
        Channel::Codex if start.level == Level::Files => arguments.push("--sandbox=danger-full-access".into()),
        _ => {}
    }
    let (sandbox, job) = prepare(profile, start, workspace, arguments, (Wiring::Terminal, terminal)).await?;
    let logins = async {
        loop {
            tokio::time::sleep(super::turn::TICK).await;
            workspace.align_logins().await;
        }
    };
    let exit = tokio::select! {
        exit = sandbox.run(job, |_| {}) => exit,
        never = logins => never,
    };
    workspace.end_guest().await;
    exit
}

async fn prepare(
    profile: &Profile,
    start: &Start,
    workspace: &Workspace,
    arguments: Vec<String>,
    (wiring, stream): (Wiring, OwnedFd),
) -> Result<(Arc<Sandbox>, Job)> {
    let (plan, maker, mut command) = (workspace.plan().await?, &profile.maker, profile.command()?);
    let (same, program, workdir) = (profile.clone(), command.clone(), start.folder.clone());
    let mut belongings = blocking(move || Ok(same.belongings(&plan, &program, &workdir))).await?;
    command.extend(arguments);
    let variables = match start.level {
        Level::Full => None,
        Level::Files => Some(&maker.unboxed),
        Level::None => {
            command.extend(maker.asking_arguments.iter().cloned());
            Some(&maker.asking)
        }
    };
    belongings.variables.extend(variables.into_iter().flatten().map(|(name, value)| (name.clone(), value.into())));
    if maker.channel == Channel::Codex {
        belongings.copies.push((start.place.join("rules/muster.rules"), Codex::rules(start).into()));
    }
    if let Some(relay) = &start.relay {
        belongings.read.push(relay.program.clone());
        belongings.variables.push((knowledge::VARIABLE.into(), relay.key.clone().into()));
        if maker.channel == Channel::Pi {
            let file = workspace.plan().await?.layout.user_home.join(super::pi::EXTENSION);
            belongings.copies.push((file, Pi::extension(relay).into()));
        }
    }
    let mut line = shlex::try_join(command.iter().map(String::as_str))?;
    if wiring == Wiring::Terminal {
        let of_terminal = |name: &str| Some((name.into(), process::login_variable(name)?.into()));
        belongings.variables.extend(["TERM", "COLORTERM", "TERM_PROGRAM"].into_iter().filter_map(of_terminal));
        line.insert_str(0, "unset NO_COLOR PAGER GIT_EDITOR; ");
    }
    let sandbox = workspace.host(&profile.name, belongings, stream).await?;
    Ok((sandbox, Job { wiring, ..Job::new(line, &workspace.subdir, None, 4000) }))
}

/// Returns the last line that was no message, which may say why it ended.
async fn read(mut reader: BufReader<tokio::net::unix::OwnedReadHalf>, inbox: &mpsc::Sender<Result<Value>>) -> String {
    let mut stray = String::new();
    while let mut line = Vec::new()
        && let Ok(length @ 1..) = (&mut reader).take(LONGEST_MESSAGE).read_until(b'\n', &mut line).await
    {
        let message = match serde_json::from_slice::<Value>(&line) {
            _ if length as u64 == LONGEST_MESSAGE => Err(Error::agent("it sent a message of more than 64 MiB")),
            Ok(message) if message.is_object() => Ok(message),
            _ => {
                stray = text::headline(&String::from_utf8_lossy(&line), 300);
                continue;
            }
        };
        inbox.send(message).await.ok();
    }
    stray
}

fn ended(exit: Result<Exit>, stray: &str) -> Error {
    Error::agent(match exit {
        Ok(exit) => {
            let said = Some(exit.output.trim()).filter(|said| !said.is_empty()).unwrap_or(stray);
            format!("it ended early ({}) {}", exit.ending, text::abridge(said, 900)).trim().to_owned()
        }
        Err(_) => "it was ended from outside".into(),
    })
}
