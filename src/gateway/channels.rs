//! Keeping each channel listening, and its outbox moving, through any outage.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::{Gateway, TICK};
use crate::messaging::{Channel, Content, Faults, Refusal, Service, Settings, Switches};
use crate::util::fs;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Gateway {
    /// They all start afresh when the settings or the switches change.
    pub(super) async fn keep_channels(&self) {
        let (config, switches) = (&self.runtime.config, || self.postbox.tie::<Switches>().unwrap_or_default());
        let file = Settings::file(&config.paths);
        loop {
            let (wanted, stamp) = (switches(), fs::stamp(&file));
            match Settings::load(config) {
                Ok(settings) => _ = self.settings.replace(settings.into()),
                Err(error) => {
                    self.postbox.log(None, &format!("The last good settings stay in use, because of {error:#}"))
                }
            }
            self.postbox.write(|batch| batch.change(|faults: &mut Faults| faults.0.clear())).ok();
            self.channels.borrow_mut().clear();
            let work = async {
                join_all(wanted.0.keys().map(|service| self.keep_channel(*service))).await;
                std::future::pending().await
            };
            let change = async {
                while switches() == wanted && fs::stamp(&file) == stamp {
                    if tokio::time::timeout(TICK, self.tenure.rung()).await.is_ok() {
                        self.stir();
                    }
                }
            };
            tokio::select! { () = work => {}, () = change => {} }
        }
    }

    async fn keep_channel(&self, service: Service) {
        let settings = self.settings();
        let channel: Rc<dyn Channel> = match service.open(&settings) {
            Ok(Some(channel)) => channel.into(),
            Ok(None) => return self.note_fault(service, Some("it is not set up".into())),
            Err(error) => return self.note_fault(service, Some(format!("{error:#}"))),
        };
        self.channels.borrow_mut().insert(service, channel.clone());
        if !service.is_two_way() {
            self.note_fault(service, None);
        }
        tokio::join!(
            self.keep_listening(service, &*channel, &settings),
            self.keep_sending(service, &*channel, &settings)
        );
    }

    async fn keep_listening(&self, service: Service, channel: &dyn Channel, settings: &Settings) {
        let (failures, is_well) = (Cell::new(0), Cell::new(false));
        let on_contact = || {
            if !is_well.replace(true) {
                self.note_fault(service, None);
            }
            failures.set(0);
            self.stir();
        };
        let inbox = self.postbox.inbox(service, settings, &on_contact);
        loop {
            let fault = channel.listen(&inbox).await.err().unwrap_or_else(|| anyhow::anyhow!("it has stopped"));
            is_well.set(false);
            self.note_fault(service, Some(format!("{fault:#}")));
            tokio::time::sleep(pause_after(&fault, failures.replace(failures.get() + 1))).await;
        }
    }

    /// In order. A message leaves the outbox only once it is sent, or refused for good.
    async fn keep_sending(&self, service: Service, channel: &dyn Channel, settings: &Settings) {
        let (mut stirrings, mut failures) = (self.stirred.subscribe(), 0);
        loop {
            match self.send_next(service, channel, settings).await {
                Ok(true) if std::mem::take(&mut failures) > 0 => self.note_fault(service, None),
                Ok(true) => {}
                Ok(false) => _ = stirrings.changed().await,
                Err(fault) => {
                    self.note_fault(service, Some(format!("a message waits to be sent, because {fault:#}")));
                    tokio::time::sleep(pause_after(&fault, failures)).await;
                    failures += 1;
                }
            }
        }
    }

    /// Says whether there was one.
    async fn send_next(&self, service: Service, channel: &dyn Channel, settings: &Settings) -> Result<bool> {
        let Some((row, mut message)) = self.postbox.next_unsent(service)? else { return Ok(false) };
        // They may have been shut out since, or have written again.
        let peer = self.postbox.peers(service, settings)?.into_iter().find(|peer| peer.user == message.to.user);
        if peer.is_some() || !service.is_two_way() {
            message.to = peer.unwrap_or(message.to);
            match channel.send(&message).await {
                // A mark is not worth holding up a reply for.
                Err(_) if matches!(message.content, Content::Mark { .. }) => {}
                Err(fault) if matches!(fault.downcast_ref(), Some(Refusal::Final(_))) => {
                    self.postbox.log(Some(service), &format!("A message was refused: {fault}"));
                }
                outcome => outcome?,
            }
        }
        self.postbox.mark_sent(row).map(|()| true)
    }

    fn note_fault(&self, service: Service, fault: Option<String>) {
        let fault = fault.map(|fault| self.runtime.config.secrets.redact(&fault).into_owned());
        let before =
            self.postbox.write(|batch| batch.change(|faults: &mut Faults| faults.0.insert(service, fault.clone())));
        if before.ok().flatten() != Some(fault.clone()) {
            self.postbox.log(Some(service), fault.as_deref().unwrap_or("Connected."));
        }
    }
}

fn pause_after(fault: &anyhow::Error, earlier_failures: u32) -> Duration {
    match fault.downcast_ref() {
        Some(Refusal::Wait(pause)) => *pause,
        _ => (FIRST_PAUSE * (1 << earlier_failures.min(10))).min(LONGEST_PAUSE),
    }
}
