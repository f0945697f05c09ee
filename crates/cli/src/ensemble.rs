//! The flags that add ensemble members and a lexical shortlist to a model.

use tolka::Builder;

#[derive(clap::Args, serde::Serialize)]
pub struct EnsembleArguments {
    /// Another model, whose log-probabilities are added; may be repeated
    #[arg(long, value_name = "MODEL")]
    ensemble: Vec<String>,
    /// The weight of each model, separated by commas
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', allow_hyphen_values = true)]
    weights: Vec<f32>,
    /// A lexical shortlist, in Marian's text or binary form
    #[arg(long, value_name = "FILE")]
    shortlist: Option<String>,
}

impl EnsembleArguments {
    pub fn configure<S: Default>(&self, builder: Builder<S>) -> Builder<S> {
        let builder = builder.ensemble(&self.ensemble).weights(self.weights.iter().copied());
        self.shortlist.iter().fold(builder, |builder, path| builder.option("shortlist", vec![path.as_str()]))
    }
}
