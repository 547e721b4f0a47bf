//! Hugging Face: what a repository holds, and downloads that resume and are checked.

use crate::config::variable;
use crate::protocol::{Context, Error, Result};
use crate::provider::Fault;
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::AsyncWriteExt;

pub struct Hub {
    http: reqwest::Client,
    endpoint: Url,
    repository: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct File {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's hash of the file, or of its pointer.
    oid: String,
    lfs: Option<Large>,
}

#[derive(Clone, Debug, Deserialize)]
struct Large {
    oid: String,
}

impl File {
    /// Named by its content, so that a download never resumes from another version.
    pub fn place(&self, folder: &Path) -> PathBuf {
        folder.join(String::from_iter(self.oid.chars().filter(char::is_ascii_hexdigit).chain(".part".chars())))
    }

    pub fn check(&self, place: &Path) -> Result<()> {
        let is_right = match &self.lfs {
            Some(Large { oid }) => hash::<Sha256>("", place)? == *oid,
            None => hash::<sha1::Sha1>(&format!("blob {}\0", self.size), place)? == self.oid,
        };
        if !is_right {
            std::fs::remove_file(place)?;
            return Err(
                Error::new(format!("{} does not match its checksum, and was discarded", self.path)).hint("Pull again.")
            );
        }
        Ok(())
    }
}

impl Hub {
    pub fn new(repository: &str) -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = Url::parse(&endpoint).ok().filter(|url| url.has_host());
        // Unlike the models' client it follows redirects, and drops the token when one leads to another host.
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(300))
            .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
        let endpoint = endpoint.ok_or_else(|| Error::new("HF_ENDPOINT is not a web address"))?;
        Ok(Self { http: http.build()?, endpoint, repository: repository.into() })
    }

    pub async fn files(&self) -> Result<Vec<File>> {
        let mut url = self.url(&format!("api/models/{}/tree/main", self.repository));
        url.set_query(Some("recursive=true"));
        let mut files = Vec::new();
        loop {
            let response = self.send(self.get(url.clone())).await?;
            let link = response.headers().get("link").and_then(|link| link.to_str().ok()).unwrap_or_default();
            let next = link
                .split(',')
                .find(|link| link.contains("rel=\"next\""))
                .and_then(|link| link.split(['<', '>']).nth(1));
            let next = next.and_then(|next| Url::parse(next).ok());
            let page = serde_json::from_slice::<Vec<File>>(&crate::provider::http::body(response).await?);
            files.extend(page.context(|| format!("{} sent no list of files", self.host()))?);
            // Only the cursor is taken, so that the token goes nowhere else.
            match next.filter(|next| next.query() != url.query()) {
                Some(next) => url.set_query(next.query()),
                None => return Ok(files),
            }
        }
    }

    /// Goes on from what `place` holds, for as long as each attempt gains something. `report` gets the bytes there.
    pub async fn fetch(&self, file: &File, place: &Path, report: impl Fn(u64)) -> Result<()> {
        let length = || place.metadata().map_or(0, |it| it.len());
        loop {
            let had = length();
            match self.fetch_from(had, file, place, &report).await {
                _ if length() >= file.size && place.exists() => return Ok(()),
                _ if length() > had => {}
                outcome => {
                    let error = outcome.err().unwrap_or(Error::new("the server sent too little"));
                    let hint = error.hint.clone().unwrap_or("Pull again, and it goes on from there.".into());
                    return Err(error.hint(hint)).context(|| format!("cannot download {}", file.path));
                }
            }
        }
    }

    async fn fetch_from(&self, had: u64, file: &File, place: &Path, report: impl Fn(u64)) -> Result<()> {
        if had >= file.size && had > 0 {
            return Ok(());
        }
        let get = self.get(self.url(&format!("{}/resolve/main/{}", self.repository, file.path)));
        let mut response = self.send(if had > 0 { get.header("range", format!("bytes={had}-")) } else { get }).await?;
        let mut done = if response.status() == StatusCode::PARTIAL_CONTENT { had } else { 0 };
        let output = tokio::fs::File::options().create(true).append(true).open(place).await?;
        output.set_len(done).await?;
        let mut output = tokio::io::BufWriter::with_capacity(1 << 20, output);
        let copied = async {
            while let Some(chunk) = response.chunk().await.map_err(|error| Error::new(Fault::from_transport(&error)))?
                && done < file.size
            {
                output.write_all(&chunk).await?;
                done += chunk.len() as u64;
                report(done);
            }
            Ok(())
        }
        .await;
        output.flush().await?;
        copied
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("it has a host").pop_if_empty().extend(path.split('/'));
        url
    }

    fn host(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    fn get(&self, url: Url) -> RequestBuilder {
        variable("HF_TOKEN").into_iter().fold(self.http.get(url), |get, token| get.bearer_auth(token.trim()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (host, repository) = (self.host(), &self.repository);
        let response = request.send().await.map_err(|error| {
            Error::new(format!("cannot reach {host}: {}", Fault::from_transport(&error)))
                .hint("Check the network, and pull again.")
        })?;
        match response.status().as_u16() {
            200..300 => Ok(response),
            status @ (401 | 403 | 404) => Err(Error::new(format!("{host} answered {status} for {repository}"))
                .hint("It is misspelt, blocked on this network, or gated. For a gated one, accept its terms and set HF_TOKEN.")),
            status => Err(Error::new(format!("{host} answered {status}")).hint("Try again later.")),
        }
    }
}

fn hash<D: Digest>(prefix: &str, file: &Path) -> Result<String> {
    let (mut file, mut hash, mut buffer) = (std::fs::File::open(file)?, D::new_with_prefix(prefix), vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(hex::encode(hash.finalize()))
}
