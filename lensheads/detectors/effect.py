from lensheads.detectors.detector import Detector

EFFECT = Detector("effect", lambda r: r.attention, runs=print)
