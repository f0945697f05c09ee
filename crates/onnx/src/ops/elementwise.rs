//! The elementwise operators.

use tolka_graph::ops::{Activation, Binary, Unary};
use tolka_graph::{DType, Value, require};

use super::activations::{ActivationFunction, apply_leaky_relu};
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("Abs", |node| convert_unary(node, Unary::Abs)),
    ("Acos", |node| convert_unary(node, Unary::Acos)),
    ("Acosh", |node| convert_unary(node, Unary::Acosh)),
    ("Add", |node| convert_binary(node, Binary::Add)),
    ("And", |node| convert_binary(node, Binary::And)),
    ("Asin", |node| convert_unary(node, Unary::Asin)),
    ("Asinh", |node| convert_unary(node, Unary::Asinh)),
    ("Atan", |node| convert_unary(node, Unary::Atan)),
    ("Atanh", |node| convert_unary(node, Unary::Atanh)),
    ("BitShift", convert_bit_shift),
    ("BitwiseAnd", |node| convert_binary(node, Binary::And)),
    ("BitwiseNot", |node| convert_unary(node, Unary::Not)),
    ("BitwiseOr", |node| convert_binary(node, Binary::Or)),
    ("BitwiseXor", |node| convert_binary(node, Binary::Xor)),
    ("Ceil", |node| convert_unary(node, Unary::Ceil)),
    ("Celu", convert_celu),
    ("Clip", convert_clip),
    ("Cos", |node| convert_unary(node, Unary::Cos)),
    ("Cosh", |node| convert_unary(node, Unary::Cosh)),
    ("Div", |node| convert_binary(node, Binary::Div)),
    ("Elu", |node| {
        single_output(apply_activation(
            node,
            ActivationFunction::Elu { output_scale: get_float_or(node, "alpha", 1.0)?, input_scale: 1.0 },
        ))
    }),
    ("Equal", |node| convert_binary(node, Binary::Equal)),
    ("Erf", |node| convert_unary(node, Unary::Erf)),
    ("Exp", |node| convert_unary(node, Unary::Exp)),
    ("Expm1", |node| convert_unary(node, Unary::ExpM1)),
    ("Floor", |node| convert_unary(node, Unary::Floor)),
    ("Gelu", convert_gelu),
    ("Greater", |node| convert_swapped_binary(node, Binary::Less)),
    ("GreaterOrEqual", |node| convert_swapped_binary(node, Binary::LessOrEqual)),
    ("HardSigmoid", |node| {
        single_output(apply_activation(
            node,
            ActivationFunction::HardSigmoid(get_float_or(node, "alpha", 0.2)?, get_float_or(node, "beta", 0.5)?),
        ))
    }),
    ("HardSwish", |node| {
        apply_activation(node, ActivationFunction::HardSigmoid(1.0 / 6.0, 0.5)).and_then(|gate| apply_gate(node, gate))
    }),
    ("IsInf", convert_is_inf),
    ("IsNaN", convert_is_nan),
    ("LeakyRelu", |node| {
        single_output(apply_activation(node, ActivationFunction::LeakyRelu(get_float_or(node, "alpha", 0.01)?)))
    }),
    ("Less", |node| convert_binary(node, Binary::Less)),
    ("LessOrEqual", |node| convert_binary(node, Binary::LessOrEqual)),
    ("Log", |node| convert_unary(node, Unary::Log)),
    ("Log1p", |node| convert_unary(node, Unary::Log1p)),
    ("Max", |node| single_output(apply_variadic(node, Binary::Max))),
    ("Mean", convert_mean),
    ("Min", |node| single_output(apply_variadic(node, Binary::Min))),
    ("Mish", convert_mish),
    ("Mod", |node| convert_binary(node, if node.get_bool("fmod", false)? { Binary::Rem } else { Binary::Mod })),
    ("Mul", |node| convert_binary(node, Binary::Mul)),
    ("Neg", |node| convert_unary(node, Unary::Neg)),
    ("Not", |node| convert_unary(node, Unary::Not)),
    ("Or", |node| convert_binary(node, Binary::Or)),
    ("PRelu", convert_prelu),
    ("Pow", convert_pow),
    ("Reciprocal", |node| node.get_input(0).and_then(|x| single_output(node.div(1.0, x)))),
    ("Relu", |node| single_output(apply_activation(node, ActivationFunction::Relu))),
    ("Round", |node| convert_unary(node, Unary::Round)),
    ("Selu", convert_selu),
    ("Shrink", convert_shrink),
    ("Sigmoid", |node| single_output(apply_activation(node, ActivationFunction::Sigmoid))),
    ("Sign", |node| convert_unary(node, Unary::Sign)),
    ("Sin", |node| convert_unary(node, Unary::Sin)),
    ("Sinh", |node| convert_unary(node, Unary::Sinh)),
    ("Softplus", |node| single_output(apply_activation(node, ActivationFunction::Softplus))),
    ("Softsign", |node| single_output(apply_activation(node, ActivationFunction::Softsign))),
    ("Sqrt", |node| convert_unary(node, Unary::Sqrt)),
    ("Sub", |node| convert_binary(node, Binary::Sub)),
    ("Sum", |node| single_output(apply_variadic(node, Binary::Add))),
    ("Swish", convert_swish),
    ("Tan", |node| convert_unary(node, Unary::Tan)),
    ("Tanh", |node| single_output(apply_activation(node, ActivationFunction::Tanh))),
    ("ThresholdedRelu", |node| {
        single_output(apply_activation(node, ActivationFunction::ThresholdedRelu(get_float_or(node, "alpha", 1.0)?)))
    }),
    ("Xor", |node| convert_binary(node, Binary::Xor)),
];

fn get_float_or(node: &Node, name: &str, default: f32) -> ImportResult<f64> {
    Ok(node.get_float(name)?.unwrap_or(default).into())
}

fn convert_unary(node: &mut Node, op: Unary) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    single_output(node.apply_unary(op, x))
}

fn apply_activation(node: &mut Node, function: ActivationFunction) -> ImportResult<Value> {
    let x = node.get_input(0)?;
    function.apply(node, x)
}

fn convert_binary(node: &mut Node, op: Binary) -> ImportResult<Vec<Value>> {
    let [a, b] = node.get_inputs()?;
    single_output(node.apply_binary(op, a, b))
}

fn convert_swapped_binary(node: &mut Node, op: Binary) -> ImportResult<Vec<Value>> {
    let [a, b] = node.get_inputs()?;
    single_output(node.apply_binary(op, b, a))
}

fn apply_variadic(node: &mut Node, op: Binary) -> ImportResult<Value> {
    let (first, rest) = (node.get_input(0)?, node.get_inputs_from(1)?);
    rest.into_iter().try_fold(first, |total, x| node.apply_binary(op, total, x))
}

fn convert_mean(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (sum, count) = (apply_variadic(node, Binary::Add)?, node.proto.input.len());
    single_output(node.div(sum, count as f64))
}

fn convert_bit_shift(node: &mut Node) -> ImportResult<Vec<Value>> {
    match node.get_string("direction")? {
        Some("LEFT") => convert_binary(node, Binary::ShiftLeft),
        Some("RIGHT") => convert_binary(node, Binary::ShiftRight),
        _ => Err("the direction must be LEFT or RIGHT".into()),
    }
}

fn convert_pow(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, exponent] = node.get_inputs()?;
    let (dtype, exponent_dtype) = (node.dtype(x), node.dtype(exponent));
    match node.get_scalar(exponent).filter(|_| node.rank(exponent) <= node.rank(x)) {
        Some(2.0) => single_output(node.mul(x, x)),
        Some(3.0) => node.mul(x, x).and_then(|square| single_output(node.mul(square, x))),
        Some(0.5) if dtype.is_float() => convert_unary(node, Unary::Sqrt),
        _ => {
            let compute_dtype = if exponent_dtype.is_float() && !dtype.is_float() { DType::F64 } else { dtype };
            let (x, exponent) = (node.cast(x, compute_dtype)?, node.cast(exponent, compute_dtype)?);
            let power = node.apply_binary(Binary::Pow, x, exponent)?;
            single_output(node.cast(power, dtype))
        }
    }
}

fn convert_clip(node: &mut Node) -> ImportResult<Vec<Value>> {
    let mut x = node.get_input(0)?;
    for (op, name, index) in [(Binary::Max, "min", 1), (Binary::Min, "max", 2)] {
        let dtype = node.dtype(x);
        if let Some(bound) =
            node.get_float(name)?.map(|bound| node.add_scalar(bound, dtype)).or(node.get_optional_input(index))
        {
            let bound = node.reshape(bound, &[])?;
            x = node.apply_binary(op, x, bound)?;
        }
    }
    Ok(vec![x])
}

fn convert_is_nan(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    let is_number = node.equal(x, x)?;
    single_output(node.apply_unary(Unary::Not, is_number))
}

fn convert_is_inf(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    // A disabled sign is compared with NaN, which equals nothing.
    let get_target = |name, infinity| ImportResult::Ok(if node.get_bool(name, true)? { infinity } else { f64::NAN });
    let (low, high) =
        (get_target("detect_negative", f64::NEG_INFINITY)?, get_target("detect_positive", f64::INFINITY)?);
    let (low, high) = (node.equal(x, low)?, node.equal(x, high)?);
    single_output(node.apply_binary(Binary::Or, low, high))
}

fn convert_gelu(node: &mut Node) -> ImportResult<Vec<Value>> {
    let approximation = node.get_string("approximate")?.unwrap_or("none");
    require!(matches!(approximation, "none" | "tanh"), "unknown approximation `{approximation}`");
    let x = node.get_input(0)?;
    single_output(
        node.apply_activation(if approximation == "tanh" { Activation::GeluTanh } else { Activation::Gelu }, x),
    )
}

fn convert_prelu(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, slope] = node.get_inputs()?;
    require!(node.opset() >= 7 || node.rank(slope) == 0, "it broadcasts differently before opset 7");
    single_output(apply_leaky_relu(node, x, slope))
}

fn convert_celu(node: &mut Node) -> ImportResult<Vec<Value>> {
    let alpha = get_float_or(node, "alpha", 1.0)?;
    single_output(apply_activation(node, ActivationFunction::Elu { output_scale: alpha, input_scale: alpha }))
}

fn convert_selu(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (alpha, gamma) = (get_float_or(node, "alpha", 1.673_263_2)?, get_float_or(node, "gamma", 1.050_701)?);
    let elu = apply_activation(node, ActivationFunction::Elu { output_scale: alpha, input_scale: 1.0 })?;
    single_output(node.mul(elu, gamma))
}

/// Multiplies the first input by `gate`.
fn apply_gate(node: &mut Node, gate: Value) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    single_output(node.mul(x, gate))
}

fn convert_swish(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, alpha) = (node.get_input(0)?, get_float_or(node, "alpha", 1.0)?);
    let x = node.mul(x, alpha)?;
    let gate = node.apply_activation(Activation::Sigmoid, x)?;
    apply_gate(node, gate)
}

fn convert_mish(node: &mut Node) -> ImportResult<Vec<Value>> {
    let softplus = apply_activation(node, ActivationFunction::Softplus)?;
    let gate = node.apply_unary(Unary::Tanh, softplus)?;
    apply_gate(node, gate)
}

fn convert_shrink(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (input, bias, lambda) =
        (node.get_input(0)?, get_float_or(node, "bias", 0.0)?, get_float_or(node, "lambd", 0.5)?);
    let dtype = node.dtype(input);
    let x = if dtype.is_float() { input } else { node.cast(input, DType::F64)? };
    let (is_low, is_high, raised, lowered) =
        (node.less(x, -lambda)?, node.less(lambda, x)?, node.add(x, bias)?, node.sub(x, bias)?);
    let rest = node.select(is_high, lowered, 0.0)?;
    let shrunk = node.select(is_low, raised, rest)?;
    single_output(node.cast(shrunk, dtype))
}
