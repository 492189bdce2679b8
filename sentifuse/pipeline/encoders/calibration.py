"""The texts that int8 is calibrated and checked on. They are fixed, so that no corpus leaves a mark on an encoder."""

TEXTS = (
    "Oh no.",
    "Really?!",
    "Yeah, sure, why not",
    "I can't believe you told her about it!",
    "The meeting has been moved to Thursday at 3:30.",
    "Um, it was, you know, kind of okay I guess",
    "Thank you so much, this is the best present ever!",
    "Get out of my kitchen. Now.",
    "I miss him, and the house feels empty.",
    "Wait, did you hear that noise downstairs?",
    "the plot drags and the acting is wooden but the music almost saves it",
    "Our second quarter shows that customers prefer the cheaper plan, so we will keep it for another year.",
    "THAT SMELLS AWFUL",
    "今天真是太开心了",
    "你怎么又迟到了？",
    "Das hätte ich nie erwartet.",
    "¡Qué miedo, no quiero entrar!",
)
