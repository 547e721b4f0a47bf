//! This process's workers: one for each loaded model.

use super::wire::{Commission, News, Order, Report};
use super::{Load, library, worker};
use crate::protocol::{Error, Result, text};
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

static WORKERS: tokio::sync::Mutex<Vec<Worker>> = tokio::sync::Mutex::const_new(Vec::new());

/// Absent once the worker has ended.
type Listeners = Arc<Mutex<Option<HashMap<u64, UnboundedSender<News>>>>>;

struct Worker {
    load: Load,
    /// `None` ends its input.
    orders: UnboundedSender<Option<Order>>,
    listeners: Listeners,
    ended: JoinHandle<()>,
}

/// Its news ends without a last word if the worker unloaded just as it was asked.
pub struct Pending {
    pub news: UnboundedReceiver<News>,
    id: u64,
    orders: UnboundedSender<Option<Order>>,
    listeners: Listeners,
}

impl Drop for Pending {
    fn drop(&mut self) {
        with(&self.listeners, |listeners| listeners.remove(&self.id));
        self.orders.send(Some(Order::Cancel(self.id))).ok();
    }
}

/// `order` gets the number that its news will have.
pub async fn send(load: &Load, order: impl FnOnce(u64) -> Order) -> Result<Pending> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (mut workers, id) = (WORKERS.lock().await, NEXT.fetch_add(1, Ordering::Relaxed));
    let order = order(id);
    // Two models stay loaded only where both fit with ease. An embedder is too small to put a chat model out.
    let weights =
        || workers.iter().map(|worker| &worker.load).chain([load]).map(|it| library::weight(&it.file)).sum::<u64>();
    let is_tight = matches!(order, Order::Ask(..))
        && workers.iter().all(|worker| worker.load != *load)
        && !library::fits(weights() as f64 * 1.2e-9, library::memory().0);
    let is_spare = |worker: &mut Worker| {
        let is_in_the_way = worker.load != *load && (is_tight || worker.load.file == load.file);
        with(&worker.listeners, |it| it.is_empty() && is_in_the_way) != Some(false)
    };
    for spare in Vec::from_iter(workers.extract_if(.., is_spare)) {
        spare.unload().await;
    }
    if !workers.iter().any(|worker| worker.load == *load) {
        workers.push(Worker::start(load)?);
    }
    let Worker { orders, listeners, .. } = workers.iter().find(|worker| worker.load == *load).expect("just started");
    let (sender, news) = unbounded_channel();
    with(listeners, |listeners| listeners.insert(id, sender));
    orders.send(Some(order)).ok();
    Ok(Pending { news, id, orders: orders.clone(), listeners: listeners.clone() })
}

/// Returns once each has saved its conversations and ended.
pub async fn unload_all() {
    for worker in WORKERS.lock().await.drain(..) {
        worker.unload().await;
    }
}

/// Does one job in a worker of its own. Returns whether that found an embedder.
pub async fn commission(commission: Commission) -> Result<bool> {
    let mut child = spawn()?;
    let mut input = child.stdin.take().expect("it is piped");
    input.write_all(&line(&commission)).await?;
    let mut is_embedder = false;
    hear(child, |(_, news)| is_embedder |= matches!(news, News::Embeds)).await?;
    Ok(is_embedder)
}

impl Worker {
    fn start(load: &Load) -> Result<Self> {
        let (mut child, first) = (spawn()?, line(&Commission::Serve(load.clone())));
        let (mut input, (orders, mut queued)) = (child.stdin.take().expect("it is piped"), unbounded_channel());
        tokio::spawn(async move {
            input.write_all(&first).await?;
            while let Some(Some(order)) = queued.recv().await {
                input.write_all(&line(&order)).await?;
            }
            std::io::Result::Ok(())
        });
        let listeners: Listeners = Arc::new(Mutex::new(Some(HashMap::new())));
        let audience = listeners.clone();
        let ended = tokio::spawn(async move {
            let tell = |(id, news): Report| {
                with(&audience, |listeners| {
                    let meant = listeners.iter().filter(|(other, _)| id.is_none_or(|id| id == **other));
                    meant.for_each(|(_, listener)| drop(listener.send(news.clone())))
                });
            };
            let outcome = hear(child, tell).await;
            let last = audience.lock().expect("a panic ends the process").take();
            if let Err(error) = outcome {
                last.into_iter().flatten().for_each(|(_, listener)| drop(listener.send(News::Failed(error.clone()))));
            }
        });
        Ok(Self { load: load.clone(), orders, listeners, ended })
    }

    async fn unload(self) {
        self.orders.send(None).ok();
        self.ended.await.ok();
    }
}

fn with<T>(listeners: &Listeners, work: impl FnOnce(&mut HashMap<u64, UnboundedSender<News>>) -> T) -> Option<T> {
    listeners.lock().expect("a panic ends the process").as_mut().map(work)
}

fn spawn() -> Result<Child> {
    let mut command = Command::from(worker::command(&crate::process::own_program()?));
    command.process_group(0).kill_on_drop(true);
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn line(message: &impl serde::Serialize) -> Vec<u8> {
    [serde_json::to_vec(message).expect("it is plain data"), b"\n".into()].concat()
}

/// Until the worker ends.
async fn hear(mut child: Child, mut tell: impl FnMut(Report)) -> Result<()> {
    let (output, mut errors) = child.stdout.take().zip(child.stderr.take()).expect("they are piped");
    let (mut lines, mut complaints, mut fatal) = (BufReader::new(output).lines(), Vec::new(), None);
    let listen = async {
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok((None, News::Failed(error))) => fatal = Some(error),
                report => report.into_iter().for_each(&mut tell),
            }
        }
    };
    tokio::join!(listen, errors.read_to_end(&mut complaints)).1?;
    let status = child.wait().await?;
    fatal
        .or_else(|| (!status.success()).then(|| death(status, &String::from_utf8_lossy(&complaints))))
        .map_or(Ok(()), Err)
}

fn death(status: ExitStatus, complaints: &str) -> Error {
    let (what, hint) = match status.signal() {
        Some(libc::SIGKILL) => {
            ("was killed, as happens when memory runs out".into(), "Choose a smaller model, or lower local.context.")
        }
        Some(libc::SIGILL) => (
            "needs instructions that this processor lacks".into(),
            "Build Muster on this machine, or with MUSTER_PORTABLE=1.",
        ),
        _ => {
            let cause = complaints.lines().find(|line| line.contains(".c") || line.contains("what()"));
            let cause =
                cause.map_or(status.to_string(), |line| text::headline(line.rsplit('/').next().unwrap_or(line), 300));
            (format!("crashed ({cause})"), "Try again. If it recurs, the file may be damaged: pull it again.")
        }
    };
    Error::agent(format!("the model's process {what}")).hint(hint)
}
