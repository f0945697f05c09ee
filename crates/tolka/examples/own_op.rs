//! A custom op that is registered, saved, loaded, printed, differentiated and run in a compiled graph.

use serde::{Deserialize, Serialize};
use tolka::graph::{self, DType, Declaration, Graph, Inferred, Op, Operands, Registry, Runner, Source, Tensor, Type};
use tolka::graph::{Value, ops::Activation, ops::SumTo, require};

/// `curve(x)` raised to `power`, multiplied by a gain for each column, and optionally negated. The fields are the op's
/// attributes.
#[derive(Debug, Serialize, Deserialize)]
struct ScaledPower {
    curve: Activation,
    power: u8,
    label: String,
    negate: bool,
    gains: Vec<f32>,
}

impl Op for ScaledPower {
    const NAME: &str = "example.shape";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(
            x.dtype == DType::F32 && x.width() == Some(self.gains.len()),
            "x must be f32 with one column per gain"
        );
        Ok(vec![x.clone()])
    }

    /// The decomposition into built-in ops provides the reference implementation, the gradient and fast kernels.
    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> graph::Result<Vec<Value>> {
        let activated = graph.apply(self.curve, inputs)?;
        let gains = graph.constant(&self.label, Tensor::new([self.gains.len()], &self.gains));
        let product = (1..self.power)
            .try_fold(graph.times(activated, gains)?, |accumulated, _| graph.times(accumulated, activated))?;
        Ok(vec![if self.negate { graph.negated(product)? } else { product }])
    }
}

/// Prints the loaded graph, and checks its value and gradient.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut graph, mut registry, directory) = (Graph::new(), Registry::new(), tempfile::tempdir()?);
    registry.register::<ScaledPower>()?;
    let declaration = Declaration { trainable: true, ..Declaration::new("x", Type::new(DType::F32, [2])) };
    let x = graph.add(Source::Input(declaration.into()))?.value();
    let op =
        ScaledPower { curve: Activation::Relu, power: 3, label: "cube".into(), negate: true, gains: vec![1.0, 0.5] };
    let y = graph.apply(op, &[x])?;
    let loss = graph.apply(SumTo { dims: Vec::new() }, &[y])?;
    graph.output("loss", loss)?;

    graph::save(&graph, directory.path().join("shape.tolka"))?;
    let loaded = graph::load(directory.path().join("shape.tolka"), &registry)?;
    println!("{loaded}");
    let runner = Runner::builder(graph::differentiate(&loaded, "loss")?).build()?;
    let results = runner.call([("x", Tensor::new([2], [1.0_f32, 2.0]))])?;
    assert_eq!(
        results,
        [Tensor::scalar(-5.0_f32), Tensor::new([2], [-3.0_f32, -6.0])],
        "-(x³ + y³/2) and its gradient"
    );
    Ok(())
}
