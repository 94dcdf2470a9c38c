"""Trains a small network on CIFAR-10 with a TensorFlow loop of its own."""

import tensorflow as tf
from cifar10_input import arguments, datasets
from cifar10_keras import network


def main():
    options = arguments(__doc__).parse_args()
    train, held_out = (dataset.to_tf() for dataset in datasets(options.data))
    model, optimizer = network(), tf.keras.optimizers.Adam(2e-3)

    @tf.function(input_signature=train.element_spec)
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images)))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for epoch in range(options.epochs):
        for images, labels in train:
            train_step(images, labels)
        hits = tf.concat([tf.argmax(model(images), 1) == labels for images, labels in held_out], 0)
        print(f"epoch {epoch + 1}: held-out accuracy {hits.numpy().mean():.3f}")


if __name__ == "__main__":
    main()
