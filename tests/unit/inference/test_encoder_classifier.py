"""SpeechBrain's results."""

import soundfile
import torch

from speechbrain_ser.inference.encoder_classifier import EncoderClassifier


def test_results_have_speechbrains_shapes_and_meaning(speech_run, tones_are_speech):
    classifier = EncoderClassifier.from_hparams(source=speech_run / "model", savedir="x", run_opts={"device": "cpu"})
    class_count = len(classifier.classifier.labels)
    wavs = 0.1 * torch.sin(torch.arange(16000) * torch.tensor([[0.1], [0.3], [0.0]]))
    out_prob, score, index, text_lab = classifier.classify_batch(wavs, torch.tensor([1.0, 0.5, 1.0]))

    assert (out_prob.shape, score.shape, index.shape) == ((3, class_count), (3,), (3,))
    torch.testing.assert_close(out_prob.exp().sum(dim=1), torch.ones(3))  # the silent clip too
    assert torch.equal(score, out_prob[range(3), index])
    assert text_lab == classifier.hparams.label_encoder.decode_torch(index)
    (expected,) = classifier.classifier.classify_batch(wavs[1, :8000])
    assert text_lab[1] == expected.label
    torch.testing.assert_close(out_prob[1].exp().tolist(), list(expected.probabilities.values()), atol=1e-4, rtol=0)
    assert classifier.encode_batch(wavs).shape == (3, 1, len(expected.embedding))

    soundfile.write("clip.wav", wavs[0].numpy(), 16000, subtype="FLOAT")
    torch.testing.assert_close(classifier.classify_file("clip.wav").out_prob, classifier(wavs[0]).out_prob)
