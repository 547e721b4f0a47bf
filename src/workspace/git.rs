//! Runs git as the user, in their checkout: with their filters, hooks, signing and credentials.
//!
//! Muster's trees hold files as they are on disk, so content goes to and from git through a scratch folder.

use super::folder::{PathSet, as_path};
use super::objects::{EXECUTABLE, Edit, FILE, LINK};
use super::repository::Repository;
use super::{Objects, OnConflict, Project};
use crate::process::{Terminal, as_user, as_user_despite};
use crate::protocol::{Change, Committing, Context, Error, Result, TreeId, text};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::process::Command;

impl Project {
    /// Each remote's name and address. `upstream` comes first, since a fork's issues and pull requests are there.
    pub async fn remotes(&self) -> Vec<(String, String)> {
        let mut command = Command::new("git");
        command.args(["config", "--get-regexp", r"^remote\..*\.url$"]).current_dir(&self.root).env_remove("GIT_DIR");
        let listed = as_user(command, b"", Terminal::Withheld).await.map(line).unwrap_or_default();
        let remote = |line: &str| {
            line.strip_prefix("remote.")?.split_once(".url ").map(|(name, url)| (name.to_owned(), url.into()))
        };
        let mut all = Vec::from_iter(listed.lines().filter_map(remote));
        all.sort_by_key(|(name, _)| (name != "upstream", name != "origin"));
        all
    }
}

/// The repository as it stood at one moment.
pub struct Git {
    project: Arc<Project>,
    scratch: tempfile::TempDir,
    /// Absent before the first commit.
    head: Option<String>,
    /// Paths that differ from HEAD, in the index or on disk. A nested repository ends in a slash.
    dirty: PathSet,
    staged: PathSet,
    /// Git is told not to look at these on disk: by a sparse checkout, or to hide local edits.
    unwatched: PathSet,
    branch: Option<String>,
}

impl Git {
    pub async fn open(project: Arc<Project>) -> Result<Self> {
        let none = || Error::new(format!("{} is no git repository", project.root.display()));
        let Repository { git, .. } = project.repository.as_ref().ok_or_else(none)?;
        let unfinished = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
        if unfinished.iter().any(|name| git.join(name).exists()) {
            return Err(Error::new("your checkout is in the middle of a merge, a rebase or the like")
                .hint("Finish that first."));
        }
        let scratch = tempfile::Builder::new().prefix("git-").tempdir_in(&project.state)?;
        let ((head, dirty, staged, unwatched), branch) = (Default::default(), project.branch());
        let mut git = Self { project, scratch, head, dirty, staged, unwatched, branch };
        git.head = git.resolve("HEAD").await;
        let status = split(
            &git.run(&["status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all"]).await?,
        );
        let paths =
            |entries: PathSet, from: usize| PathSet::from_iter(entries.iter().map(|entry| entry[from..].to_vec()));
        git.staged = paths(status.only(|entry| !b" ?".contains(&entry[0])), 3);
        git.unwatched = paths(split(&git.run(&["ls-files", "-v", "-z"]).await?).only(|entry| entry[0] != b'H'), 2);
        git.dirty = git
            .unwatched
            .only(|path| git.project.root.join(as_path(path)).symlink_metadata().is_ok_and(|it| !it.is_dir()));
        git.dirty.extend(paths(status, 3).iter().cloned());
        Ok(git)
    }

    /// Those of `paths` that decide what git's hooks run.
    pub async fn hooks_among(&self, paths: &PathSet) -> Vec<String> {
        let folder =
            self.setting("core.hooksPath", &["--type=path"]).await.map(|folder| self.project.root.join(folder));
        // husky keeps its hooks beside the folder that it names.
        let folder = folder.map(|folder| if folder.ends_with("_") { folder.with_file_name("") } else { folder });
        let usual = self.project.repository.iter().map(|repository| repository.common.join("hooks"));
        let hooks = usual.chain(folder.clone()).flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
        let linked = Vec::from_iter(hooks.filter_map(|hook| hook.path().canonicalize().ok()));
        let is_hook = |path: &[u8]| {
            let name = as_path(path).file_name().unwrap_or_default().to_string_lossy();
            linked.contains(&self.project.root.join(as_path(path)))
                || folder.as_ref().is_some_and(|folder| self.project.root.join(as_path(path)).starts_with(folder))
                || ["pre-commit-config", "lefthook", "lintstagedrc", "lint-staged"]
                    .iter()
                    .any(|tool| name.contains(tool))
        };
        paths.only(is_hook).names()
    }

    /// HEAD's tree in Muster's form: a snapshot of the checkout, with everything uncommitted put back.
    pub async fn committed(&self, snapshot: &TreeId) -> Result<TreeId> {
        let (files, dirty) = (self.read(Some(&self.index_of_head().await?), &self.dirty).await?, self.dirty.clone());
        let snapshot = snapshot.clone();
        self.with_objects(move |objects| {
            let folders = dirty.only(|path| path.ends_with(b"/"));
            let is_dirty = |path: &[u8]| dirty.contains(path) || folders.iter().any(|folder| path.starts_with(folder));
            let clean = objects.select(&Change { base: snapshot, head: objects.store_tree(&[])? }, is_dirty)?;
            objects.edited(&clean, files.into_iter().filter(|(_, file)| file.is_some()))
        })
        .await
    }

    /// Those of `paths` that git ignores. It refuses any that lie in a submodule or a nested repository.
    pub async fn ignored(&self, paths: &PathSet) -> Result<PathSet> {
        let root = &self.project.root;
        let is_nested = |path: &&Vec<u8>| {
            as_path(path).ancestors().skip(1).any(|folder| folder != "" && root.join(folder).join(".git").exists())
        };
        if let Some(path) = paths.iter().find(is_nested) {
            return Err(Error::new(format!(
                "{} belongs to a submodule or a nested repository",
                as_path(path).display()
            ))
            .hint("Accept the change, and commit it there yourself."));
        }
        let mut command = self.command(&["check-ignore", "-z", "--stdin"]);
        command.env_remove("GIT_LITERAL_PATHSPECS");
        let named: PathSet = paths.iter().map(|path| [b"./", &path[..]].concat()).collect();
        const NONE_IS: i32 = 1;
        let found = as_user_despite(Some(NONE_IS), command, &listed(&named), Terminal::Withheld).await?;
        Ok(split(&found).iter().map(|path| path[2..].into()).collect())
    }

    /// Commits `change`, whose base is [`Self::committed`], on the current branch. What else is staged stays staged.
    /// Returns the commit, and the files in which a hook made it differ.
    pub async fn commit(
        &self,
        change: &Change,
        message: &str,
        terminal: Terminal,
        record: impl FnOnce(Committing) -> Result<()>,
    ) -> Result<(String, Vec<String>)> {
        if self.resolve("HEAD").await != self.head || self.project.branch() != self.branch {
            return Err(Error::new("HEAD has moved in the meantime").hint("Commit again."));
        }
        let index = self.index_of_head().await?;
        self.stage(Some(&index), change).await?;
        let meant = self.write_tree(&index).await?;
        record(Committing { parent: self.head.clone(), tree: meant.clone() })?;
        let mut command = self.command(&["commit", "--quiet", "--file=-"]);
        command.env("GIT_INDEX_FILE", &index).env_remove("GIT_LITERAL_PATHSPECS").env_remove("GIT_OPTIONAL_LOCKS");
        as_user(command, message.as_bytes(), terminal).await.context(|| "git commit failed")?;
        let id = self.resolve("HEAD").await.unwrap_or_default();
        self.follow_with_index(&id, change)
            .await
            .context(|| format!("it is committed as {id:.7}, but your index still lacks it"))?;
        let altered =
            split(&self.run(&["diff-tree", "-r", "-z", "--name-only", &meant, &format!("{id}^{{tree}}")]).await?);
        Ok((id, altered.names()))
    }

    /// Returns the commit, if git got as far as making it. Without it in their index, the user's next commit would revert it.
    pub async fn finish_commit(&self, Committing { parent, tree }: &Committing) -> Result<Option<String>> {
        let follows = self.head != *parent && self.resolve("HEAD^").await == *parent;
        let Some(id) = self.head.clone().filter(|_| follows) else { return Ok(None) };
        let edited = match parent {
            Some(parent) => split(&self.run(&["diff-index", "--cached", "-z", "--name-only", parent]).await?),
            None => split(&self.run(&["ls-files", "-z"]).await?),
        };
        // A hook may have altered the tree. A commit of the user's own would have left nothing behind in their index.
        let behind = self.paths_of(&id).await?.only(|path| !edited.contains(path));
        let is_ours = !behind.is_empty() || self.resolve("HEAD^{tree}").await.as_ref() == Some(tree);
        self.reset(&behind).await.map(|()| is_ours.then_some(id))
    }

    async fn write_tree(&self, index: &Path) -> Result<String> {
        let mut command = self.command(&["write-tree"]);
        command.env("GIT_INDEX_FILE", index);
        as_user(command, b"", Terminal::Withheld).await.map(line)
    }

    async fn follow_with_index(&self, commit: &str, change: &Change) -> Result<()> {
        let paths = self.paths_of(commit).await?;
        let staged = paths.only(|path| self.staged.contains(path) && !self.unwatched.contains(path));
        self.reset(&paths.only(|path| !self.staged.contains(path))).await?;
        let (files, Change { base, head }) = (self.read(None, &staged).await?, change.clone());
        let merge = move |objects: &Objects| {
            let theirs = objects.edited(&base, files)?;
            let both = objects.merge(&base, &theirs, &head, OnConflict::KeepOurs)?.tree;
            Ok(Change { head: objects.with_files(&theirs, &both, &staged)?, base: theirs })
        };
        self.stage(None, &self.with_objects(merge).await?).await
    }

    /// Takes a commit off the current branch, or says why it stays.
    pub async fn uncommit(&self, commit: &str) -> Result<()> {
        let (parent, paths) = (self.resolve(&format!("{commit}^")).await, self.paths_of(commit).await?);
        let obstacle = match () {
            () if self.is_pushed(commit).await? => Some("it is pushed"),
            () if self.head.as_deref() != Some(commit) => Some("it is no longer HEAD"),
            () if paths.iter().any(|path| self.staged.contains(path)) => {
                Some("you have staged other edits to its files")
            }
            () => None,
        };
        let Some(parent) = parent.filter(|_| obstacle.is_none()) else {
            return Err(Error::new(obstacle.unwrap_or("it is the first")));
        };
        self.run(&["update-ref", "-m", "muster: undo", "HEAD", &parent, commit]).await?;
        self.reset(&paths).await
    }

    /// Where a branch of this name would go on from. `ours` is its tip, if this task made it.
    pub async fn branch_point(&self, name: &str, ours: Option<&str>) -> Result<Option<String>> {
        if name.starts_with('-')
            || name == "HEAD"
            || self.run(&["check-ref-format", &format!("refs/heads/{name}")]).await.is_err()
        {
            return Err(Error::new(format!("`{name}` cannot be the name of a branch")));
        }
        let Some(tip) = self.resolve(&format!("refs/heads/{name}")).await else { return Ok(self.head.clone()) };
        let has_head = self.run(&["merge-base", "--is-ancestor", "HEAD", &tip]).await.is_ok();
        match ours == Some(&tip) && has_head && !self.is_checked_out(name).await? {
            true => Ok(Some(tip)),
            false => Err(Error::new(format!("there is already a branch {name}")).hint("Choose another name.")),
        }
    }

    /// Makes one commit for each step from `committed`, on top of `parent`, and points the branch at the last.
    pub async fn branch(
        &self,
        name: &str,
        parent: Option<String>,
        committed: &TreeId,
        steps: &[(TreeId, String)],
        terminal: Terminal,
    ) -> Result<String> {
        let (index, mut tree) = (self.index_of_head().await?, committed);
        let (old, mut tip) = (parent.clone().filter(|_| parent != self.head).unwrap_or_default(), parent);
        let signs = self.setting("commit.gpgsign", &["--type=bool"]).await.is_some_and(|signs| signs == "true");
        for (next, message) in steps {
            self.stage(Some(&index), &Change { base: std::mem::replace(&mut tree, next).clone(), head: next.clone() })
                .await?;
            let mut command = self.command(&["commit-tree", &self.write_tree(&index).await?]);
            command.args(tip.iter().flat_map(|parent| ["-p", parent])).args(signs.then_some("-S"));
            tip = Some(line(
                as_user(command, format!("{}\n", message.trim()).as_bytes(), terminal)
                    .await
                    .context(|| "git commit-tree failed")?,
            ));
        }
        let tip = tip.unwrap_or_default();
        self.run(&["update-ref", "-m", "muster: land", &format!("refs/heads/{name}"), &tip, &old]).await?;
        Ok(tip)
    }

    /// Moves a branch back from `tip` to `earlier`, or deletes it, unless it has been pushed, checked out or built on.
    pub async fn unbranch(&self, name: &str, tip: &str, earlier: Option<&str>) -> Result<bool> {
        let reference = format!("refs/heads/{name}");
        if self.resolve(&reference).await.as_deref() != Some(tip)
            || self.is_pushed(tip).await?
            || self.is_checked_out(name).await?
        {
            return Ok(false);
        }
        let arguments =
            earlier.map_or(["update-ref", "-d", &reference, tip], |earlier| ["update-ref", &reference, earlier, tip]);
        self.run(&arguments).await.map(|_| true)
    }

    /// The remote that `git push` would use for this branch.
    pub async fn remote(&self, branch: &str) -> Result<String> {
        for key in
            [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into(), format!("branch.{branch}.remote")]
        {
            if let Some(remote) = self.setting(&key, &[]).await.filter(|remote| remote != ".") {
                return Ok(remote);
            }
        }
        match Vec::from_iter(line(self.run(&["remote"]).await?).lines())[..] {
            [] => Err(Error::new("this repository has no remote to push to").hint("Add one with `git remote add`.")),
            [only] => Ok(only.into()),
            ref several if several.contains(&"origin") => Ok("origin".into()),
            ref several => Err(Error::new(format!("{branch} could be pushed to {}", text::some_of(several)))
                .hint("Set remote.pushDefault.")),
        }
    }

    /// How many commits that exist already would leave with a push.
    pub async fn unpushed(&self, remote: &str) -> usize {
        let count = self.run(&["rev-list", "--count", "HEAD", "--not", &format!("--remotes={remote}")]).await;
        count.ok().and_then(|count| line(count).parse().ok()).unwrap_or_default()
    }

    /// That branch alone, under its own name, and never by force.
    pub async fn push(&self, remote: &str, branch: &str, terminal: Terminal) -> Result<()> {
        let is_new = self.setting(&format!("branch.{branch}.remote"), &[]).await.is_none();
        let mut command = self.command(&["push", "--quiet"]);
        command.args(is_new.then_some("--set-upstream")).args([
            "--",
            remote,
            &format!("refs/heads/{branch}:refs/heads/{branch}"),
        ]);
        command.env_remove("GIT_LITERAL_PATHSPECS");
        as_user(command, b"", terminal).await.map(drop).context(|| "git push failed")
    }

    /// A private index that holds HEAD. It starts as a copy of the user's, so that git need not hash their files again.
    async fn index_of_head(&self) -> Result<PathBuf> {
        let index = self.scratch.path().join("index");
        self.project.repository.iter().for_each(|repository| drop(std::fs::copy(repository.git.join("index"), &index)));
        let mut command = self.command(&["read-tree"]);
        command
            .args(self.head.as_ref().map_or(vec!["--empty"], |head| vec!["--reset", head]))
            .env("GIT_INDEX_FILE", &index);
        as_user(command, b"", Terminal::Withheld).await.map(|_| index)
    }

    /// These paths as an index has them, in the form that they would have on disk.
    async fn read(&self, index: Option<&Path>, paths: &PathSet) -> Result<Vec<Edit>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let folder = tempfile::tempdir_in(self.scratch.path())?;
        let on_index = |arguments: &[&str]| {
            let mut command = self.command(arguments);
            command.envs(index.map(|index| ("GIT_INDEX_FILE", index)));
            command
        };
        let known = split(&as_user(on_index(&["ls-files", "-z"]), b"", Terminal::Withheld).await?);
        let present = paths.only(|path| known.contains(path));
        self.watch(index, &present).await?;
        let command = on_index(&["checkout-index", "-z", "--stdin", &format!("--prefix={}/", folder.path().display())]);
        as_user(command, &listed(&present), Terminal::Withheld).await?;
        let read = |path: &Vec<u8>| {
            let file = folder.path().join(as_path(path));
            let content = match file.symlink_metadata().ok().filter(|it| !it.is_dir()) {
                None => None,
                Some(it) if it.is_symlink() => Some((LINK, file.read_link()?.into_os_string().into_encoded_bytes())),
                Some(it) => Some((if it.mode() & 0o100 == 0 { FILE } else { EXECUTABLE }, std::fs::read(file)?)),
            };
            Ok((path.clone(), content))
        };
        paths.iter().map(read).collect()
    }

    /// Brings an index from `change.base` to `change.head`, through git's filters.
    async fn stage(&self, index: Option<&Path>, change: &Change) -> Result<()> {
        let folder = tempfile::tempdir_in(self.scratch.path())?;
        let (top, change) = (folder.path().to_owned(), change.clone());
        let paths = self.with_objects(move |objects| {
            let paths = objects.changed_paths(&change.base, &change.head)?;
            for path in paths.iter() {
                let Some((mode, content)) = objects.file(&change.head, path)? else { continue };
                let file = top.join(as_path(path));
                std::fs::create_dir_all(file.parent().unwrap_or(&top))?;
                match mode {
                    LINK => std::os::unix::fs::symlink(as_path(&content), file)?,
                    _ => std::io::Write::write_all(
                        &mut std::fs::File::options().write(true).create_new(true).mode(mode & 0o777).open(file)?,
                        &content,
                    )?,
                }
            }
            Ok(paths)
        });
        let paths = paths.await?;
        self.watch(index, &paths).await?;
        let mut command = self.command(&[
            "-c",
            "core.fsmonitor=false",
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
        ]);
        command
            .current_dir(folder.path())
            .env("GIT_WORK_TREE", folder.path())
            .envs(index.map(|index| ("GIT_INDEX_FILE", index)));
        command.envs(self.project.repository.iter().map(|repository| ("GIT_DIR", &repository.git)));
        if paths.is_empty() { Ok(()) } else { as_user(command, &listed(&paths), Terminal::Withheld).await.map(drop) }
    }

    /// Git would skip an unwatched path, or take it for deleted. The user's own index keeps its marks.
    async fn watch(&self, index: Option<&Path>, paths: &PathSet) -> Result<()> {
        let paths = paths.only(|path| self.unwatched.contains(path));
        let Some(index) = index.filter(|_| !paths.is_empty()) else { return Ok(()) };
        for option in ["--no-skip-worktree", "--no-assume-unchanged"] {
            let mut command = self.command(&["update-index", option, "-z", "--stdin"]);
            command.env("GIT_INDEX_FILE", index);
            as_user(command, &listed(&paths), Terminal::Withheld).await?;
        }
        Ok(())
    }

    /// Gives these paths of the user's index the content of HEAD.
    async fn reset(&self, paths: &PathSet) -> Result<()> {
        let command = self.command(&["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", "HEAD"]);
        if paths.is_empty() { Ok(()) } else { as_user(command, &listed(paths), Terminal::Withheld).await.map(drop) }
    }

    async fn paths_of(&self, commit: &str) -> Result<PathSet> {
        Ok(split(
            &self
                .run(&["diff-tree", "--root", "-r", "-z", "--no-commit-id", "--name-only", "--no-renames", commit])
                .await?,
        ))
    }

    async fn is_pushed(&self, commit: &str) -> Result<bool> {
        Ok(!self.run(&["for-each-ref", "--count=1", "--contains", commit, "refs/remotes"]).await?.is_empty())
    }

    async fn is_checked_out(&self, branch: &str) -> Result<bool> {
        Ok(!line(self.run(&["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")]).await?)
            .is_empty())
    }

    async fn resolve(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--quiet", "--verify", name]).await.ok().map(line)
    }

    async fn setting(&self, key: &str, options: &[&str]) -> Option<String> {
        self.run(&[&["config"], options, &["--get", key]].concat()).await.ok().map(line)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        as_user(self.command(arguments), b"", Terminal::Withheld).await
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        // Muster may itself have been started by a hook, or by git's own editor.
        ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].iter().for_each(|name| _ = command.env_remove(name));
        command
            .args(arguments)
            .current_dir(&self.project.root)
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_LITERAL_PATHSPECS", "1");
        command
    }

    async fn with_objects<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.project.with_objects(work).await
    }
}

/// Whether git failed for want of somewhere to ask for a passphrase, a password or a host's key.
pub fn needs_terminal(error: &Error) -> bool {
    let signs = [
        "terminal prompts disabled",
        "Permission denied (",
        "Host key verification",
        "failed to sign",
        "passphrase",
        "/dev/tty",
    ];
    signs.iter().any(|sign| error.message.contains(sign))
}

fn line(output: Vec<u8>) -> String {
    String::from_utf8_lossy(&output).trim().into()
}

fn split(output: &[u8]) -> PathSet {
    output.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect()
}

fn listed(paths: &PathSet) -> Vec<u8> {
    paths.iter().flat_map(|path| path.iter().chain(&[0])).copied().collect()
}
