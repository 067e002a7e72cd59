//! The gateway: one daemon that joins chats to a session and to an orchestrator.

mod allowlist;
mod channels;
mod news;
mod router;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::config::{Config, Flags};
use crate::job::daemon::{self, Tenure};
use crate::messaging::{Channel, Postbox, Service, Settings};
use crate::runtime::{Runtime, StopSignals};

/// Nothing announces a saved file, a session that someone has opened, or news of an issue.
const TICK: Duration = Duration::from_millis(500);

struct Gateway {
    runtime: Runtime,
    flags: Flags,
    postbox: Postbox,
    settings: RefCell<Rc<Settings>>,
    channels: RefCell<BTreeMap<Service, Rc<dyn Channel>>>,
    /// Something has been put in a box.
    stirred: watch::Sender<()>,
    tenure: Tenure,
}

/// Returns after a signal. A session that is at work then goes on in the background.
pub async fn serve(mut config: Config, flags: Flags, is_detached: bool) -> Result<()> {
    let (settings, mut signals) = (Settings::load(&config)?, StopSignals::listen()?);
    settings.guard_secrets(&mut config);
    let runtime = Runtime::open(config)?;
    let postbox = runtime.postbox();
    let tenure = postbox.post.take()?.context("the gateway is running already; `kitty gateway stop` stops it")?;
    if is_detached {
        daemon::report_ready()?;
    }
    let (settings, stirred) = (RefCell::new(settings.into()), watch::Sender::new(()));
    let gateway = Gateway { runtime, flags, postbox, settings, channels: RefCell::default(), stirred, tenure };
    let mut router = router::Router::new(&gateway);
    gateway.postbox.log(None, "Started.");
    tokio::select! {
        _ = signals.next() => {}
        () = Box::pin(gateway.keep_channels()) => {}
        () = Box::pin(router.serve()) => {}
    }
    gateway.postbox.log(None, "Stopped.");
    router.leave().await
}

impl Gateway {
    fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    fn stir(&self) {
        self.stirred.send_replace(());
    }
}
