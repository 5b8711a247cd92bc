<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE nta PUBLIC '-//Uppaal Team//DTD Flat System 1.6//EN' 'http://www.it.uu.se/research/group/darts/uppaal/flat-1_6.dtd'>
<nta>
	<declaration>// BouncingBall-v0: keep a ball bouncing with as few hits as possible.
// These declarations are also valid C, and the tests compare them with the environment's kernel.

const int WAIT = 0;
const int HIT = 1;

const int MAX_STEPS = 400;
const bool UNLUCKY = false;  // hits and bounces always keep the least speed
const double TS_SIZE = 0.3;  // seconds in a step
const double G = 9.81;
const double HIT_HEIGHT = 4.0;
const double HIT_SPEED = 4.0;
const double UNSAFE_HEIGHT = 0.01;
const double UNSAFE_SPEED = 1.0;
const double FAILURE_COST = 1000.0;

double p = 9.0;  // the height
double v = 0.0;  // the upward velocity

// The episode. Time counts steps, and the cost is the environment's return with its sign turned.
int action = 0;
int steps = 0;
double cost = 0.0;
bool failed = false;  // an unsafe state has been visited
bool done = false;

void start() {
    p = 8.0 + random(2.0);
    v = 0.0;
}

void integrate_flight(double seconds) {
    p = p + v * seconds - 0.5 * G * seconds * seconds;
    v = v - G * seconds;
}

void step() {
    double hit_noise, bounce_noise, impact, time_left;
    bool lands_again;
    bool terminated = false;
    hit_noise = UNLUCKY ? 0.0 : random(1.0);
    bounce_noise = UNLUCKY ? 0.0 : random(1.0);

    if (action == HIT &amp;&amp; p &gt;= HIT_HEIGHT) {
        v = v &gt;= 0.0 ? -(0.9 + 0.1 * hit_noise) * v - HIT_SPEED : fmin(v, -HIT_SPEED);
    }
    impact = sqrt(v * v + 2.0 * G * p);
    time_left = fmax(TS_SIZE - (v + impact) / G, 0.0);
    integrate_flight(TS_SIZE);
    if (p &lt;= 0.0) {
        p = 0.0;
        v = (0.85 + 0.12 * bounce_noise) * impact;
        terminated = v &lt;= UNSAFE_SPEED;
        lands_again = G * time_left &gt;= 2.0 * v;
        integrate_flight(time_left);
        p = fmax(p, 0.0);
        // A ball that lands twice in one step stops, and terminates in the next.
        if (terminated || lands_again) {
            p = 0.0;
            v = 0.0;
        }
    }

    steps++;
    failed = failed || (p &lt;= UNSAFE_HEIGHT &amp;&amp; fabs(v) &lt;= UNSAFE_SPEED);
    done = terminated || steps &gt;= MAX_STEPS;
    cost = cost + (action == HIT ? 1.0 : 0.0) + (terminated ? FAILURE_COST : 0.0);
}
</declaration>
	<template>
		<name x="5" y="5">Agent</name>
		<declaration>clock tick;  // each step takes one unit of time</declaration>
		<location id="id0" x="-136" y="0">
			<name x="-156" y="-34">Start</name>
			<committed/>
		</location>
		<location id="id1" x="0" y="0">
			<name x="-48" y="17">Decide</name>
			<urgent/>
		</location>
		<location id="id2" x="272" y="-51">
			<name x="256" y="-85">Wait</name>
			<label kind="invariant" x="242" y="-34">tick &lt;= 1</label>
		</location>
		<location id="id3" x="272" y="51">
			<name x="260" y="17">Hit</name>
			<label kind="invariant" x="242" y="68">tick &lt;= 1</label>
		</location>
		<location id="id4" x="510" y="0">
			<name x="542" y="-8">Check</name>
			<committed/>
		</location>
		<location id="id5" x="748" y="-51">
			<name x="728" y="-85">Unsafe</name>
		</location>
		<location id="id6" x="748" y="51">
			<name x="718" y="17">Finished</name>
		</location>
		<init ref="id0"/>
		<transition id="id7" controllable="false">
			<source ref="id0"/>
			<target ref="id1"/>
			<label kind="assignment" x="-94" y="-21">start()</label>
		</transition>
		<transition id="id8">
			<source ref="id1"/>
			<target ref="id2"/>
			<label kind="assignment" x="76" y="-72">action = WAIT</label>
			<nail x="68" y="-51"/>
		</transition>
		<transition id="id9">
			<source ref="id1"/>
			<target ref="id3"/>
			<label kind="assignment" x="76" y="30">action = HIT</label>
			<nail x="68" y="51"/>
		</transition>
		<transition id="id10" controllable="false">
			<source ref="id2"/>
			<target ref="id4"/>
			<label kind="guard" x="331" y="-72">tick &gt;= 1</label>
			<label kind="assignment" x="331" y="-47">step(), tick = 0</label>
			<nail x="459" y="-51"/>
		</transition>
		<transition id="id11" controllable="false">
			<source ref="id3"/>
			<target ref="id4"/>
			<label kind="guard" x="331" y="30">tick &gt;= 1</label>
			<label kind="assignment" x="331" y="55">step(), tick = 0</label>
			<nail x="459" y="51"/>
		</transition>
		<transition id="id12" controllable="false">
			<source ref="id4"/>
			<target ref="id1"/>
			<label kind="guard" x="238" y="-157">!done</label>
			<nail x="510" y="-136"/>
			<nail x="0" y="-136"/>
		</transition>
		<transition id="id13" controllable="false">
			<source ref="id4"/>
			<target ref="id5"/>
			<label kind="guard" x="595" y="-72">done &amp;&amp; failed</label>
			<nail x="586" y="-51"/>
		</transition>
		<transition id="id14" controllable="false">
			<source ref="id4"/>
			<target ref="id6"/>
			<label kind="guard" x="595" y="55">done &amp;&amp; !failed</label>
			<nail x="586" y="51"/>
		</transition>
	</template>
	<system>system Agent;</system>
	<queries>
		<query>
			<formula>simulate [&lt;=401; 1] { p, v }</formula>
			<comment>One episode with random actions.</comment>
		</query>
		<query>
			<formula>Pr[&lt;=401] (&lt;&gt; failed)</formula>
			<comment>The probability of failure with random actions.</comment>
		</query>
		<query>
			<formula>strategy learnt = minE(cost) [&lt;=401] {} -&gt; {p, v} : &lt;&gt; done</formula>
			<comment>Learn a strategy with the least expected cost.</comment>
		</query>
		<query>
			<formula>simulate [&lt;=401; 1] { p, v, action } under learnt</formula>
			<comment>One episode of the learnt strategy.</comment>
		</query>
		<query>
			<formula>Pr[&lt;=401] (&lt;&gt; failed) under learnt</formula>
			<comment>Its probability of failure.</comment>
		</query>
		<query>
			<formula>E[&lt;=401; 1000] (max: cost) under learnt</formula>
			<comment>Its expected cost: the environment's mean return with its sign turned.</comment>
		</query>
		<query>
			<formula>saveStrategy("bouncing_ball.json", learnt)</formula>
			<comment>Save it, for: uppaal-gym evaluate BouncingBall-v0 bouncing_ball.json</comment>
		</query>
		<query>
			<formula>strategy imported = loadStrategy {} -&gt; {p, v} ("policy.json")</formula>
			<comment>Load what policy.export("policy.json") wrote.</comment>
		</query>
		<query>
			<formula>Pr[&lt;=401] (&lt;&gt; failed) under imported</formula>
			<comment>Its probability of failure.</comment>
		</query>
		<query>
			<formula>E[&lt;=401; 1000] (max: cost) under imported</formula>
			<comment>Its expected cost.</comment>
		</query>
	</queries>
</nta>
