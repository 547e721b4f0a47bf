//! What the file tools share: reaching a path under the permission policy, and reading and writing it.

use super::Context;
use crate::protocol::{Context as _, Error, Permission, Result};
use crate::workspace::{Place, Zone, blocking};
use cap_std::fs::{OpenOptions, OpenOptionsExt};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const LARGEST: u64 = 64 << 20;

/// A rule holds however the path is spelt.
async fn reach(context: &Context, path: &str) -> Result<Place> {
    let place = context.bench.workspace.locate(path).await?;
    if !matches!(&*context.tool, "read" | "write" | "edit") {
        return Ok(place);
    }
    let subject = if place.zone == Zone::Workspace { place.path.clone() } else { place.on_host() };
    let permission = Permission::Confined { tool: context.tool.clone(), subject: subject.display().to_string() };
    context.bench.task.approve(permission).await.map(|()| place)
}

pub async fn reach_to_read(context: &Context, path: &str) -> Result<Place> {
    let (workspace, task) = (&context.bench.workspace, &context.bench.task);
    let place = reach(context, path).await?;
    if place.zone == Zone::Outside && !workspace.plan().await?.can_read(&place.on_host()) {
        task.approve(Permission::Read(place.on_host())).await?;
    }
    Ok(place)
}

pub async fn reach_to_write(context: &Context, path: &str) -> Result<Place> {
    let (workspace, task) = (&context.bench.workspace, &context.bench.task);
    let place = reach(context, path).await?;
    if place.is_in_git_directory() {
        return Err(Error::new(format!("{path} is inside a git directory")).hint("Use git commands for that."));
    }
    let protected = crate::process::protected::folders(&*workspace.plan().await?);
    if place.zone == Zone::Workspace && protected.iter().any(|folder| place.path.starts_with(folder)) {
        return Err(Error::new(format!("{path} belongs to a protected package")));
    }
    if place.zone == Zone::Outside && !workspace.plan().await?.can_write(&place.on_host()) {
        task.approve(Permission::Write(place.on_host())).await?;
    }
    Ok(place)
}

/// How the agent would name a path of this zone: relative to its own folder where that is possible.
pub fn name(place: &Place, path: &Path, subdir: &Path) -> String {
    let relative = path.strip_prefix(subdir).ok().filter(|_| place.zone == Zone::Workspace);
    relative.map_or_else(|| place.top_name.join(path), PathBuf::from).display().to_string()
}

pub fn open(place: &Place, options: &mut OpenOptions) -> Result<std::fs::File> {
    // Opening a pipe would otherwise wait for ever.
    options.custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32);
    let file = place.dir()?.open_with(Path::new(".").join(&place.path), options)?.into_std();
    if file.metadata()?.is_file() { Ok(file) } else { Err(Error::new("it is not a regular file")) }
}

pub fn load(place: &Place) -> Result<Vec<u8>> {
    let mut file = open(place, OpenOptions::new().read(true))?;
    if file.metadata()?.len() > LARGEST {
        return Err(Error::new("it is over 64 MiB").hint("Use bash on it."));
    }
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content)
}

/// Writes over the old bytes, so the file keeps its mode, owner and links.
pub async fn save(context: &Context, place: Place, content: Vec<u8>) -> Result<()> {
    let workspace = &context.bench.workspace;
    if place.zone == Zone::Workspace && !place.on_host().exists() {
        workspace.adopt(place.path.clone()).await?;
    }
    let shown = name(&place, &place.path, &workspace.subdir);
    let write = move || {
        place.dir()?.create_dir_all(Path::new(".").join(place.path.parent().unwrap_or(&place.path)))?;
        let mut file = open(&place, OpenOptions::new().write(true).create(true))?;
        file.write_all(&content)?;
        Ok(file.set_len(content.len() as u64)?)
    };
    let written = blocking(write).await;
    workspace.touched.notify_one();
    written.context(|| format!("cannot write {shown}"))
}

/// The files at or below `place` that git would not ignore, sorted, as paths within its zone.
pub async fn walk(context: &Context, place: &Place) -> Result<Vec<PathBuf>> {
    let (plan, place) = (context.bench.workspace.plan().await?, place.clone());
    blocking(move || {
        let start = place.on_host();
        start.metadata().context(|| format!("cannot open {}", place.top_name.join(&place.path).display()))?;
        // Below a folder that was open without asking, only what commands could read is listed.
        let was_open = plan.can_read(&start);
        let is_closed = move |path: &Path| if was_open { !plan.can_read(path) } else { plan.is_private(path) };
        let mut walk = ignore::WalkBuilder::new(&start);
        walk.hidden(false).require_git(false).parents(false).git_global(false).git_exclude(false);
        let top = place.top.clone();
        for above in
            start.ancestors().skip(1).take_while(|above| place.zone == Zone::Workspace && above.starts_with(&top))
        {
            walk.current_dir(above).add_ignore(above.join(".gitignore"));
        }
        walk.filter_entry(move |entry| {
            entry.file_name() != ".git" && !(place.zone == Zone::Outside && is_closed(entry.path()))
        });
        let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let mut paths: Vec<PathBuf> =
            files.filter_map(|entry| Some(entry.path().strip_prefix(&top).ok()?.into())).collect();
        paths.sort_unstable();
        Ok(paths)
    })
    .await
}
