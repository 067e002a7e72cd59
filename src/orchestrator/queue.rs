//! The work queue, on NATS JetStream.
//!
//! A message says only that a ticket has a run to be taken. The tickets stay the truth: a worker must claim the run from
//! the daemon, and the daemon offers again whatever the queue may have lost.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use async_nats::{Client, ConnectOptions, Subscriber};
use futures_util::StreamExt;
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::run::{Assignment, Lease};
use super::ticket::Report;
use super::workflow::Workflow;
use super::{Docket, Station};
use crate::config::{self, Config};
use crate::forge::IssueId;
use crate::runtime::transcript;
use crate::util::text;

const ADDRESS_VARIABLE: &str = "KITTY_NATS_URL";
const WORKERS: &str = "workers";
/// An event that is larger goes as its lines of the log.
const LARGEST_EVENT: usize = 200_000;

#[derive(Clone)]
pub struct Queue {
    client: Client,
    /// Without credentials.
    address: String,
    /// Several projects can share a server.
    name: String,
    pub ack_wait: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub issue: IssueId,
    run: u32,
}

/// From a worker to the daemon.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// The answer is an assignment, or none.
    Claim { offer: Offer, holder: String, worker: String },
    /// The answer is orders.
    Report(Lease, Report),
}

fn address(config: &Config, workflow: &Workflow, given: Option<&str>) -> Result<Option<Url>> {
    let address = given.map(String::from).or(config.variable(ADDRESS_VARIABLE)?).or(workflow.queue.nats_url.clone());
    let parse =
        |address: String| Url::parse(&if address.contains("://") { address } else { format!("nats://{address}") });
    address.map(parse).transpose().context("the NATS address must be such as nats://host:4222")
}

/// No worker's command may have the address if it holds a password or a token.
pub(super) fn guard_secrets(config: &mut Config, workflow: &Workflow) -> Result<()> {
    let Some(address) = address(config, workflow, None)?.filter(|address| !address.username().is_empty()) else {
        return Ok(());
    };
    config.guard(ADDRESS_VARIABLE, Some(address.password().unwrap_or(address.username()).into()));
    Ok(())
}

impl Queue {
    /// `None` if no address is set.
    pub async fn connect(station: &Station, given: Option<&str>) -> Result<Option<Self>> {
        let (workflow, config) = (station.workflow(), &station.runtime.config);
        let Some(url) = address(config, &workflow, given)? else { return Ok(None) };
        let decoded = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut options = match (url.username(), url.password()) {
            ("", _) => ConnectOptions::new(),
            (token, None) => ConnectOptions::with_token(decoded(token)),
            (user, Some(password)) => ConnectOptions::with_user_and_password(decoded(user), decoded(password)),
        };
        if let Some(file) = &workflow.queue.credentials_file {
            let file = config::expand(file, station.file.parent().unwrap_or(&station.file));
            options =
                options.credentials_file(&file).await.with_context(|| format!("cannot use {}", file.display()))?;
        }
        let address = config::without_credentials(url.as_str());
        let client = options
            .name("kitty")
            .max_reconnects(None)
            .request_timeout(Some(Duration::from_secs(5)))
            .connect(&address)
            .await;
        let client = client.map_err(|error| anyhow!("cannot connect to NATS at {address}: {error}"))?;
        let folder = || config.paths.workspace.file_name().unwrap_or_default().display().to_string();
        let name = workflow
            .queue
            .name
            .clone()
            .or(station.place.as_ref().map(|place| place.project.clone()))
            .unwrap_or_else(folder);
        let queue = Self {
            client,
            address,
            name: text::slug(&name.to_lowercase()),
            ack_wait: workflow.queue.ack_wait_ms.time(),
        };
        queue.stream().await.map(|_| Some(queue))
    }

    pub fn describe(&self) -> String {
        format!("{} at {}", self.name, self.address)
    }

    fn subject(&self, rest: &str) -> String {
        format!("kitty.{}.{rest}", self.name)
    }

    /// Each run has a subject of its own that holds one message, so offering it again changes nothing.
    async fn stream(&self) -> Result<stream::Stream> {
        let settings = stream::Config {
            name: format!("kitty-{}", self.name),
            subjects: vec![self.subject("runs.*")],
            retention: stream::RetentionPolicy::WorkQueue,
            max_messages_per_subject: 1,
            discard: stream::DiscardPolicy::New,
            discard_new_per_subject: true,
            ..stream::Config::default()
        };
        let stream = jetstream::new(self.client.clone()).get_or_create_stream(settings).await;
        stream.map_err(|error| {
            anyhow!("cannot use JetStream at {}: {error}. Check that it is up, and was started with -js", self.address)
        })
    }

    pub async fn consumer(&self) -> Result<PullConsumer> {
        let settings = pull::Config {
            durable_name: Some(WORKERS.into()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: self.ack_wait,
            ..pull::Config::default()
        };
        Ok(self.stream().await?.create_consumer(settings).await?)
    }

    pub async fn stirrings(&self) -> Result<Subscriber> {
        Ok(self.client.subscribe(self.subject("stirred")).await?)
    }

    /// Offers every run that is out, and has workers ask for their orders.
    pub async fn publish(&self, docket: &Docket) -> Result<()> {
        self.client.publish(self.subject("stirred"), "".into()).await?;
        self.stream().await?;
        let streams = jetstream::new(self.client.clone());
        for ticket in docket.out()? {
            let offer = serde_json::to_vec(&Offer { issue: ticket.issue.id, run: ticket.counts.runs })?;
            match streams.publish(self.subject(&format!("runs.{:016x}", xxh3_64(&offer))), offer.into()).await?.await {
                Err(error) if !error.to_string().contains("maximum messages per subject") => {
                    return Err(error).context("cannot put a run on the queue");
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        let mut request = serde_json::to_vec(call)?;
        if let Call::Report(lease, Report::Event(event, _)) = call
            && request.len() > LARGEST_EVENT
        {
            request =
                serde_json::to_vec(&Call::Report(lease.clone(), Report::Note(transcript::lines_of(event).join("\n"))))?;
        }
        Ok(serde_json::from_slice(&self.client.request(self.subject("calls"), request.into()).await?.payload)?)
    }

    /// A call that fails gets no answer, and so is made again.
    pub async fn answer_workers(&self, station: &Station, docket: &Docket, on_ending: impl Fn()) {
        let answer = |request: &[u8]| match serde_json::from_slice(request)? {
            Call::Claim { offer, holder, worker } => {
                let claim =
                    |ticket: &mut super::Ticket| Ok(ticket.claim(offer.run, &holder, &worker)?.then(|| ticket.clone()));
                let ticket = docket.find(&offer.issue)?.map_or(Ok(None), |_| docket.change(&offer.issue, claim))?;
                let text = docket.text(&offer.issue)?;
                on_ending();
                anyhow::Ok(serde_json::to_vec(&ticket.map(|ticket| Assignment::new(ticket, text)))?)
            }
            Call::Report(lease, report) => {
                let has_ended = matches!(report, Report::Ended(_));
                let orders = docket.hear(&station.workflow(), &lease, report)?;
                has_ended.then(&on_ending);
                Ok(serde_json::to_vec(&orders)?)
            }
        };
        // The client renews a subscription by itself after an outage.
        while let Ok(mut calls) = self.client.subscribe(self.subject("calls")).await {
            while let Some(call) = calls.next().await {
                if let Some((to, answer)) = call.reply.zip(answer(&call.payload).ok()) {
                    self.client.publish(to, answer.into()).await.ok();
                }
            }
        }
    }
}
