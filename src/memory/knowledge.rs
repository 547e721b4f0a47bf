//! The documents of one project: adding, filing, searching and reading them.

use super::passages;
use super::search::{PLAUSIBLE, Query};
use crate::protocol::{Audience, Context, Document, DocumentId, Error, Filed, Filing, Found, Passage, Result};
use crate::store::{Documents, Piece};
use rayon::prelude::*;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const LARGEST: u64 = 20 << 20;
const PAGE: usize = 4000;

#[derive(Clone)]
pub struct Library {
    pub documents: Documents,
    pub root: PathBuf,
    /// They count as ignored.
    pub withheld: crate::workspace::PathSet,
}

const BATCH: u64 = 64 << 20;

/// A file's digest, and unless that is known already, its text and passages.
type Reading = Result<(String, Option<(String, Vec<Piece>)>)>;

impl Library {
    /// A file, or a folder without its hidden and ignored files. Only what has changed is read through.
    pub fn add(&self, path: &Path, filing: &Filing) -> Result<Vec<Filed>> {
        let top = path.canonicalize().context(|| format!("cannot open {}", path.display()))?;
        let (mut files, mut filed) = (Vec::new(), Vec::new());
        for entry in ignore::WalkBuilder::new(&top).require_git(false).sort_by_file_name(Ord::cmp).build() {
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {}
                Ok(entry) if entry.depth() > 0 && self.withholds(entry.path()) => {}
                Ok(entry) => files.push(entry.into_path()),
                Err(error) => {
                    filed.push(Filed { source: top.clone(), document: None, remark: Some(error.to_string()) })
                }
            }
        }
        self.take_in(&top, files, filing).map(|taken| [filed, taken].concat())
    }

    fn withholds(&self, file: &Path) -> bool {
        file.strip_prefix(&self.root).is_ok_and(|path| self.withheld.contains(path.as_os_str().as_encoded_bytes()))
    }

    /// Reads the project's documents again, after adding `folder` if that is there.
    pub fn refresh(&self, folder: &Path) -> Result<Vec<Filed>> {
        // A repository can make it a link to anything of the user's.
        let is_there = folder.symlink_metadata().is_ok_and(|it| it.is_dir());
        let mut filed = if is_there { self.add(folder, &Filing::default())? } else { Vec::new() };
        let done = std::collections::HashSet::<_>::from_iter(filed.iter().map(|it| it.source.clone()));
        let others = self.documents.of(&self.root)?.into_iter().map(|document| document.source);
        let others = others.filter(|source| !done.contains(source) && source.exists()).collect();
        let is_new = |it: &Filed| !done.contains(&it.source);
        filed.extend(self.take_in("/".as_ref(), others, &Filing::default())?.into_iter().filter(is_new));
        Ok(filed)
    }

    /// `files` are at or below `top`.
    fn take_in(&self, top: &Path, files: Vec<PathBuf>, filing: &Filing) -> Result<Vec<Filed>> {
        let mut filed = Vec::new();
        let mut known: HashMap<_, _> =
            self.documents.of(&self.root)?.into_iter().map(|it| (it.source.clone(), it)).collect();
        let mut lost = Vec::from_iter(known.extract_if(|source, _| !source.exists()).map(|(_, document)| document));
        // One that joins a folder of documents is for the same audience.
        let sibling = known
            .values()
            .filter(|it| top.is_dir() && it.source.starts_with(top))
            .max_by_key(|it| it.audience != Audience::Shared);
        let usual = sibling
            .map(|it| (it.audience.clone(), it.project.clone()))
            .unwrap_or((Audience::Shared, Some(self.root.clone())));
        // A batch is in memory at once, and small files count as larger ones.
        let mut bytes = 0;
        let fits = |_: &PathBuf, next: &PathBuf| {
            bytes = (bytes + next.metadata().map_or(0, |it| it.len()).max(BATCH / 200)).min(BATCH) % BATCH;
            bytes > 0
        };
        for files in files.chunk_by(fits) {
            let readings: Vec<Reading> = files.par_iter().map(|file| read(file, known.get(file))).collect();
            let mut changed = Vec::new();
            for (source, reading) in files.iter().cloned().zip(readings) {
                let (digest, content) = match reading {
                    Ok(reading) => reading,
                    Err(error) => {
                        // What it said before must not be cited as what it says.
                        if let Some(before) = known.remove(&source) {
                            self.documents.save([(&mut Document { is_indexed: false, ..before }, None)].into_iter())?;
                        }
                        filed.push(Filed { source, document: None, remark: Some(error.to_string()) });
                        continue;
                    }
                };
                let moved = || Some(lost.swap_remove(lost.iter().position(|it| it.digest == digest)?));
                let (before, below) = (known.remove(&source).or_else(moved), source.strip_prefix(top)?);
                let folder =
                    filing.folder.as_deref().map(Path::new).or(top.file_name().filter(|_| top.is_dir()).map(Path::new));
                let name = if top.is_dir() { below } else { source.file_name().unwrap_or_default().as_ref() };
                let path = logical(&folder.unwrap_or("".as_ref()).join(name).to_string_lossy());
                let new = || Document {
                    path: path.clone(),
                    audience: usual.0.clone(),
                    project: usual.1.clone(),
                    ..Document::default()
                };
                let mut document = Document { source, digest, ..refiled(before.clone().unwrap_or_else(new), filing) };
                document.path = if filing.folder.is_some() { path } else { document.path };
                document.is_indexed = content.as_ref().is_none_or(|(_, pieces)| !pieces.is_empty());
                let remark = match &before {
                    _ if !document.is_indexed => Some("it has no text"),
                    Some(before) if before.source != document.source => Some("moved"),
                    Some(_) if content.is_none() => Some("unchanged"),
                    Some(_) => Some("changed"),
                    None => None,
                };
                changed.push((before.as_ref() != Some(&document), document, content, remark));
            }
            self.documents.save(
                changed.iter_mut().filter(|it| it.0).map(|(_, document, content, _)| (document, content.as_ref())),
            )?;
            filed.extend(changed.into_iter().map(|(_, document, _, remark)| report(document, remark)));
        }
        lost.retain(|document| document.source.starts_with(top));
        lost.iter_mut().for_each(|document| document.is_indexed = false);
        self.documents.save(lost.iter_mut().map(|document| (document, None)))?;
        filed.extend(
            lost.into_iter().map(|document| report(document, Some("its file is gone, so it is no longer searched"))),
        );
        Ok(filed)
    }

    /// The document at an address, or those in a logical folder.
    pub fn select(&self, which: &str) -> Result<Vec<Document>> {
        let (id, folder) = (which.starts_with("doc:").then(|| DocumentId::at(which)).transpose()?, logical(which));
        let mut all = self.documents.of(&self.root)?;
        all.retain(|it| id.map_or(!folder.is_empty() && Path::new(&it.path).starts_with(&folder), |id| it.id == id));
        let missing =
            || Error::new(format!("there is no document or folder `{which}`")).hint("See `muster knowledge list`.");
        Some(all).filter(|all| !all.is_empty()).ok_or_else(missing)
    }

    /// A folder moves with its name, as with `mv`.
    pub fn refile(&self, which: &str, filing: &Filing) -> Result<Vec<Document>> {
        let (mut chosen, named) = (self.select(which)?, logical(which));
        for document in &mut chosen {
            let top = Path::new(if which.starts_with("doc:") { &document.path } else { &named })
                .parent()
                .unwrap_or("".as_ref());
            let below = Path::new(&document.path).strip_prefix(top)?.display();
            let path =
                filing.folder.as_ref().map_or(document.path.clone(), |folder| logical(&format!("{folder}/{below}")));
            *document = Document { path, ..refiled(document.clone(), filing) };
        }
        self.documents.save(chosen.iter_mut().map(|document| (document, None))).map(|()| chosen)
    }

    pub fn search(
        &self,
        query: &Query,
        audiences: &[Audience],
        within: Option<&str>,
        limit: usize,
    ) -> Result<Found<Passage>> {
        let (projects, folder) = ([Some(&*self.root), None], within.map(logical).unwrap_or_default());
        let shelves = Vec::from_iter(
            audiences.iter().flat_map(|audience| projects.map(|project| Documents::shelf(project, audience))),
        );
        let Found { all, used_meaning, caveat } =
            query.find(&self.documents.index, &shelves, PLAUSIBLE, if folder.is_empty() { limit } else { 400 })?;
        let passages = all.into_iter().filter_map(|id| self.documents.passage(id).transpose());
        let is_within = |passage: &Result<Passage>| passage.iter().all(|it| Path::new(&it.path).starts_with(&folder));
        Ok(Found { all: passages.filter(is_within).take(limit).collect::<Result<_>>()?, used_meaning, caveat })
    }

    /// A page of it, from `line` on.
    pub fn read(&self, address: &str, line: usize, audiences: &[Audience]) -> Result<Passage> {
        let is_open = |(it, _): &(Document, String)| {
            audiences.contains(&it.audience) && it.project.iter().all(|root| *root == self.root)
        };
        let found = self.documents.get(DocumentId::at(address)?)?.filter(is_open);
        let (document, content) = found.ok_or_else(|| Error::new(format!("there is no document {address}")))?;
        let start: usize = content.split_inclusive('\n').take(line.max(1) - 1).map(str::len).sum();
        let page = &content[start..content.floor_char_boundary(start + PAGE)];
        let text =
            page.rfind('\n').filter(|_| start + PAGE < content.len()).map_or(page, |end| &page[..end]).trim_end();
        let lines = (line.max(1), line.max(1) + text.matches('\n').count());
        Ok(Passage { document: document.id, path: document.path, lines, text: text.into() })
    }
}

fn read(file: &Path, known: Option<&Document>) -> Reading {
    let facts = file.symlink_metadata()?;
    match facts.len() {
        // A link in a repository could lead to the user's keys.
        _ if !facts.is_file() => {
            return Err(Error::new("it is a link or a device").hint("Add what it leads to by name."));
        }
        _ if file.to_str().is_none() => return Err(Error::new("its name is not in UTF-8")),
        LARGEST.. => return Err(Error::new("it is over 20 MB")),
        _ => {}
    }
    let bytes = std::fs::read(file)?;
    let digest = super::digest(&bytes);
    if known.is_some_and(|it| it.digest == digest && it.is_indexed) {
        return Ok((digest, None));
    }
    let text = passages::text_of(file, &bytes)?;
    let pieces = passages::pieces(file, &text);
    Ok((digest, Some((text, pieces))))
}

fn refiled(document: Document, filing: &Filing) -> Document {
    let audience = filing.audience.clone().unwrap_or(document.audience);
    Document { audience, project: document.project.filter(|_| !filing.is_everywhere), ..document }
}

fn report(document: Document, remark: Option<&str>) -> Filed {
    Filed { source: document.source.clone(), document: Some(document), remark: remark.map(Into::into) }
}

fn logical(path: &str) -> String {
    Vec::from_iter(path.split('/').map(str::trim).filter(|part| !["", "."].contains(part))).join("/")
}
