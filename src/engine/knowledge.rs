//! The documents, for the user and for agents.

use super::Engine;
use crate::memory::knowledge::Library;
use crate::memory::{answer, persona};
use crate::protocol::{Audience, Cited, Error, Filing, Found, Passage, Result, Viewpoint};
use crate::store::Documents;
use crate::workspace::blocking;
use std::path::Path;

/// What Muster's own agent may see from there.
pub fn audiences(view: &Viewpoint) -> Vec<Audience> {
    [Audience::Shared, Audience::Private].into_iter().chain(view.persona.clone().map(Audience::Persona)).collect()
}

impl Engine {
    pub(super) async fn with_library<T: Send + 'static>(
        &self,
        folder: &Path,
        work: impl FnOnce(Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, file) = (self.locate(folder)?.root, self.setup.paths.knowledge());
        let project = self.project(&root);
        blocking(move || work(Library { documents: Documents::open(&file)?, root, withheld: project.withheld()? }))
            .await
    }

    /// A fault here must not keep an agent from starting.
    pub(super) async fn shares_documents(&self, root: &Path) -> bool {
        let any = |library: Library| {
            Ok(library.documents.of(&library.root)?.iter().any(|it| it.audience == Audience::Shared))
        };
        self.setup.paths.knowledge().exists() && self.with_library(root, any).await.unwrap_or(false)
    }

    /// With its persona's proper id.
    pub(super) fn checked(&self, mut filing: Filing) -> Result<Filing> {
        if let Some(Audience::Persona(name)) = &mut filing.audience {
            *name = persona::find(&self.setup.paths.personas(), name)?.id;
        }
        Ok(filing)
    }

    pub(super) async fn passages(
        &self,
        folder: &Path,
        audiences: Vec<Audience>,
        query: &str,
        within: Option<String>,
        limit: usize,
    ) -> Result<Found<Passage>> {
        if query.trim().is_empty() {
            return Err(Error::usage("the query is empty"));
        }
        let query = self.query(query, &self.settings(folder)?).await;
        self.with_library(folder, move |library| library.search(&query, &audiences, within.as_deref(), limit)).await
    }

    /// Where nothing is found, no model is called.
    pub(super) async fn ask_documents(
        self: &std::sync::Arc<Self>,
        view: Viewpoint,
        question: &str,
        model: Option<&str>,
    ) -> Result<Cited> {
        let Found { all, caveat, .. } =
            self.passages(&view.folder, audiences(&self.named(view.clone())?), question, None, 6).await?;
        if all.is_empty() {
            return Ok(Cited { caveat, ..Cited::default() });
        }
        let door = self.door_apart(&self.locate(&view.folder)?.root, "Question", model).await?;
        Ok(Cited { caveat, ..answer::answer(&door, question, all).await? })
    }
}
