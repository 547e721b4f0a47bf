//! The answering end of the socket.

use super::line::{self, Down, Hello, Purpose, Reader, Up, Writer};
use super::{Claim, Host};
use crate::protocol::{Client, ConsoleInput, Envelope};
use std::sync::Arc;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;

impl Host {
    /// `router` is for screens.
    pub(super) async fn accept(self: Arc<Self>, listener: UnixListener, router: Client) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().greet(stream, router.clone()))),
                // Out of descriptors, for now.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }

    async fn greet(self: Arc<Self>, stream: UnixStream, router: Client) -> Option<()> {
        stream.peer_cred().ok().filter(|peer| peer.uid() == rustix::process::geteuid().as_raw())?;
        let (mut reader, mut writer) = line::split(stream);
        let hello: Hello = reader.next().await.filter(|hello: &Hello| hello.secret == self.presence.secret)?;
        let super::Callers { screens, is_closing, .. } = *self.callers.borrow();
        match hello.purpose {
            Purpose::News(peer) => self.exchange_news(reader, writer, peer, self.engine.subscribe(Client::NOW)).await,
            Purpose::Owner if !is_closing => {
                let _seat = self.count(|callers| &mut callers.commands);
                self.answer(reader, writer, &self.engine).await
            }
            Purpose::Screen(claim)
                if !is_closing && claim >= self.claim && (screens == 0 || claim == Claim::Displacing) =>
            {
                let _seat = self.seat();
                self.answer(reader, writer, &router).await;
                if self.callers.borrow().screens == 1 {
                    drop(self.engine.console(ConsoleInput::HangUp));
                }
            }
            Purpose::Owner | Purpose::Screen(_) => writer.send(&Down::Admitted(false)).await.ok()?,
        }
        Some(())
    }

    async fn answer(&self, mut reader: Reader, mut writer: Writer, client: &Client) {
        let ((replies, mut outbox), (subscriber, mut events)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        replies.send(Down::Admitted(true)).ok();
        let inward = async {
            while let Some(message) = reader.next().await {
                match message {
                    Up::Subscribe(after) => client.pass(Envelope::Subscribe { after, events: subscriber.clone() }),
                    Up::Command(number, command) => {
                        let (reply, replies) = (client.call(*command), replies.clone());
                        tokio::spawn(async move { replies.send(Down::Reply(number, reply.await.into())).is_ok() });
                    }
                }
            }
        };
        let outward = async {
            loop {
                // A reply may rely on the events that its command caused.
                let message = tokio::select! {
                    biased;
                    Some((number, event)) = events.recv() => Down::Event(number, event.into()),
                    Some(reply) = outbox.recv() => reply,
                };
                if writer.send(&message).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = inward => {}
            () = outward => {}
        }
    }
}
