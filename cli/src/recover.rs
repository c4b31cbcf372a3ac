//! `ballast recover`.

use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    options.target.annotate("ballast.dev/recover", None).await
}
