//! Finding notes by their meaning, with an endpoint that has the shape of OpenAI's.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use rusqlite::{Connection, ffi, params};
use serde::Deserialize;
use serde_json::json;

use super::index::{self, IN_VIEW};
use super::{Memory, Note};
use crate::config::{Config, Key};
use crate::provider::http;
use crate::util::text;

const BATCH: u32 = 64;
const BATCHES_A_SEARCH: usize = 4;
const PATIENCE: Duration = Duration::from_secs(20);
/// The cosine distance beyond which two texts have nothing to do with each other.
const UNRELATED: f64 = 0.75;

#[derive(Clone)]
pub struct Embedder {
    url: Url,
    pub model: String,
    key: Option<String>,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder {
    pub fn of(config: &Config) -> Option<Self> {
        let mut url: Url = config.value(Key::EmbeddingsUrl)?;
        url.set_path(&format!("{}/embeddings", url.path().trim_end_matches('/').trim_end_matches("/embeddings")));
        let model = config.value(Key::EmbeddingsModel).unwrap_or("text-embedding-3-small".into());
        Some(Self { url, model, key: config.value(Key::EmbeddingsKey), ca_file: config.path(Key::CaFile) })
    }

    pub async fn nearest(&self, memory: &Memory, query: &str, most: usize) -> Result<Vec<Note>> {
        for _ in 0..BATCHES_A_SEARCH {
            if !self.catch_up(memory).await? {
                break;
            }
        }
        let vector = self.embed(&[query]).await?.concat();
        let rest = format!(
            "JOIN (SELECT memory, vec_distance_cosine(vector, ?2) AS distance FROM memory_vectors WHERE model = ?3 AND length(vector) = length(?2))
             ON memory = number WHERE {IN_VIEW} AND distance < ?4 ORDER BY distance LIMIT ?5"
        );
        memory.store.read(|db| {
            add_vector_functions(db)?;
            index::notes(db, &rest, params![memory.project.0, vector, self.model, UNRELATED, most as i64])
        })
    }

    /// Embeds one batch of the files' notes, newest first, and says whether there may be more.
    pub async fn catch_up(&self, memory: &Memory) -> Result<bool> {
        let rest = format!(
            "WHERE {IN_VIEW} AND file IS NOT NULL AND NOT EXISTS (SELECT 1 FROM memory_vectors WHERE memory = number AND model = ?2) ORDER BY number DESC LIMIT ?3"
        );
        let notes = memory.store.read(|db| index::notes(db, &rest, params![memory.project.0, self.model, BATCH]))?;
        if !notes.is_empty() {
            let vectors = self.embed(&Vec::from_iter(notes.iter().map(|note| note.text.as_str()))).await?;
            memory.store.write(|db| {
                let mut put = db.prepare_cached(
                    "INSERT OR REPLACE INTO memory_vectors SELECT number, ?2, ?3 FROM memories WHERE number = ?1",
                )?;
                notes
                    .iter()
                    .zip(vectors)
                    .try_for_each(|(note, vector)| Ok(_ = put.execute(params![note.number, self.model, vector])?))
            })?;
        }
        Ok(notes.len() == BATCH as usize)
    }

    /// Each as sqlite-vec takes it.
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<u8>>> {
        let input = Vec::from_iter(texts.iter().map(|text| &text[..text.floor_char_boundary(1500)]));
        let request =
            http::finish(http::builder(&self.url, self.ca_file.as_deref())?)?.post(self.url.clone()).timeout(PATIENCE);
        let request = self
            .key
            .iter()
            .fold(request, reqwest::RequestBuilder::bearer_auth)
            .header("content-type", "application/json");
        let response = request.body(json!({ "model": self.model, "input": input }).to_string()).send().await;
        let response = response.map_err(|error| anyhow!("cannot reach embeddings_url: {}", http::cause(&error)))?;
        let (status, body) = (response.status(), http::body(response, 64 << 20).await);
        ensure!(
            status.is_success(),
            "embeddings_url answered {status}: {}",
            text::headline(&String::from_utf8_lossy(&body), 200)
        );
        let Reply { mut data } =
            serde_json::from_slice(&body).context("embeddings_url did not answer with embeddings")?;
        ensure!(data.len() == texts.len(), "embeddings_url gave {} embeddings for {} texts", data.len(), texts.len());
        data.sort_by_key(|one| one.index);
        Ok(data.iter().map(|one| one.embedding.iter().flat_map(|number| number.to_le_bytes()).collect()).collect())
    }
}

#[allow(unsafe_code)]
fn add_vector_functions(db: &Connection) -> Result<()> {
    type Entry =
        unsafe extern "C" fn(*mut ffi::sqlite3, *mut *mut std::ffi::c_char, *const ffi::sqlite3_api_routines) -> i32;
    if db.prepare_cached("SELECT vec_version()").is_ok() {
        return Ok(());
    }
    let mut error = std::ptr::null_mut();
    // SAFETY: the crate declares the C function with no parameters, but it is an extension's entry point, which has this
    // type. It is linked into SQLite, so it does not use the table of routines, and the connection is open and is ours.
    let code = unsafe {
        std::mem::transmute::<*const (), Entry>(sqlite_vec::sqlite3_vec_init as *const ())(
            db.handle(),
            &raw mut error,
            std::ptr::null(),
        )
    };
    ensure!(code == ffi::SQLITE_OK, "sqlite-vec could not be loaded");
    Ok(())
}
